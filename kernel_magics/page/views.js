// The views that follow the sliders, as `solve_views.py` gives them in a notebook.

import { whole } from "../frontend/format.js";
import { range, timeAxis } from "./choices.js";
import { Engine } from "./engine.js";
import { arrangement, eventMarks, phasePanels, sensitivityChart, valuesOf } from "./panels.js";

const INPUTS_A_PAGE = 8;
const PATIENCE = 15; // Seconds.
const CUT_SHORT = `The solve was cut short, as this page waits at most ${PATIENCE} s.`;

const csvCell = (value) =>
  isFinite(value) ? String(value) : String(value).toLowerCase().replace("infinity", "inf");

/** The settings of a page, and its solves. */
export class Session {
  #engines = new Map();
  #solved = null;

  constructor(saved, reportProgress) {
    Object.assign(this, { saved, reportProgress, ...saved.settings, values: saved.values.slice() });
  }

  change({ inputs = {}, reset, ...settings }) {
    if (reset) this.values = this.saved.values.slice();
    Object.assign(this.values, inputs);
    Object.assign(this, settings);
    this.#solved = null;
  }

  /** Return the solver of the present method, with sensitivities or without. */
  kind(isVaried) {
    const { solvers } = this.saved.code;
    return solvers.find((each) => each.method === this.method && Boolean(each.varied) === isVaried);
  }

  engine(kind) {
    if (!this.#engines.has(kind)) this.#engines.set(kind, new Engine(this.saved.code, kind));
    return this.#engines.get(kind);
  }

  solved() {
    return (this.#solved ??= this.solve(this.values));
  }

  /** Output times that were given count until the end time is moved. */
  solve(params, varied = []) {
    const [{ t0, given, settings }, kind] = [this.saved, this.kind(varied.length > 0)];
    const { grid, gaps } = given && this.end === settings.end ? given : kind;
    const times = grid === given?.grid ? grid : grid?.map((x) => t0 + (this.end - t0) * x);
    if (times) times[times.length - 1] = this.end;
    if (this.saved.code.hasSchedule && this.end < t0) {
      throw new Error("doses and changes cannot be given to a solve that runs backwards");
    }
    // The code has room for a fixed number of inputs.
    const padded = range(kind.varied).map((k) => varied[k] ?? varied.at(-1));
    const asked = { times, params, varied: padded, t_end: this.end, rtol: this.rtol };
    const solution = this.run(kind, asked);
    return { ...solution, gaps, failure: solution.isCutShort ? CUT_SHORT : solution.failure };
  }

  run(kind, asked) {
    const deadline = performance.now() + 1e3 * PATIENCE;
    const watch = (done) => {
      this.reportProgress(done);
      return performance.now() > deadline;
    };
    return this.engine(kind).solve(asked, watch);
  }
}

export function solveViews(session) {
  const { saved } = session;
  const names = saved.code.inputNames;
  const outputs = { rows: range(saved.outputs) };
  let arranged = { key: null };

  function frame(solution, logTime) {
    const omitted = [];
    const logStart = timeAxis(solution.t, valuesOf(solution, outputs), logTime);
    const { failure, steps, seconds } = solution;
    return {
      ...eventMarks(solution, saved.code, logStart, omitted),
      ...{ logStart, failure, steps, seconds, omitted },
      notes: [...saved.code.notes, ...solution.notes],
      span: [saved.t0, session.end],
      reached: solution.t.at(-1) ?? saved.t0,
      timeNote: session.end === saved.settings.end ? saved.timeNote : "",
      atStart: session.values.every((value, at) => value === saved.values[at]),
      settings: [session.end, session.rtol, session.method],
    };
  }

  const finished = (reply) => ({ ...reply, omitted: [...new Set(reply.omitted)] });

  return {
    controls({ search = "", page = 0 }) {
      const matches = (at) => names[at].toLowerCase().includes(search.toLowerCase());
      const found = range(names.length).filter(matches);
      const inputs = found.slice(page * INPUTS_A_PAGE, (page + 1) * INPUTS_A_PAGE).map((at) => ({
        position: at,
        name: names[at],
        value: session.values[at],
        start: saved.values[at],
      }));
      const [{ end, rtol, method }, { t0, methods }] = [session, saved];
      const pages = Math.ceil(found.length / INPUTS_A_PAGE);
      const searchable = names.length > INPUTS_A_PAGE;
      return { inputs, page, pages, searchable, t0, end, rtol, method, methods };
    },

    solution({ chosen, maps, log_time, log_values, phase, at_start }) {
      const solution = at_start ? session.solve(saved.values) : session.solved();
      const [series, reply] = [chosen.map((at) => saved.series[at]), frame(solution, log_time)];
      const key = JSON.stringify([chosen, maps, log_values]);
      if (key !== arranged.key) arranged = { key, chart: arrangement(series, maps, log_values) };
      const panels = phase
        ? phasePanels(solution, series, phase, reply.omitted)
        : arranged.chart(solution, reply.logStart, reply.omitted);
      reply.omitted.push(...solution.gaps);
      return finished({ ...reply, panels, chosen, maps });
    },

    sensitivities({ output, on_page, scaled, log_time }) {
      const room = session.kind(true).varied;
      const varied = room === names.length ? range(room) : on_page.slice(0, room);
      if (!varied.length) throw new Error("No input is on show.");
      const solution = session.solve(session.values, varied);
      const reply = { ...frame(solution, log_time), panels: [], ranking: [] };
      const { omitted, logStart } = reply;
      omitted.push(...solution.gaps);
      if (varied.length < names.length) {
        omitted.push(
          `Only ${varied.length} of the ${whole(names.length)} inputs are varied, from the ` +
            "sliders on show.",
        );
      }
      if (!solution.t.length) return reply;
      const series = saved.series.filter((one, at) =>
        output === null ? one.output : at === output,
      );
      const inputs = varied.map((at) => ({ name: names[at], value: session.values[at] }));
      const chart = sensitivityChart(solution, series, inputs, scaled, logStart, omitted);
      return finished({ ...reply, ...chart });
    },

    csv() {
      const solution = session.solved();
      const columns = [solution.t, ...valuesOf(solution, outputs)];
      const line = (row) => `${columns.map((column) => csvCell(column[row])).join(",")}\n`;
      return { text: saved.csvHeader + range(solution.t.length).map(line).join("") };
    },
  };
}
