// A solution as the data of its charts: `inspection/charts.py` has the same, and a test holds the
// two together. Each function adds to `omitted` what it thins or leaves out.

import { whole } from "../frontend/format.js";
import { MOST_CURVES, influence, limits, magnitude, mapColumns, mapRows } from "./choices.js";
import { pick, range, shareAxes, spaced, thin, union } from "./choices.js";

const [MOST_POINTS, MOST_PHASE_POINTS, MOST_CELLS_ACROSS, MOST_MARKS] = [1600, 8000, 200, 2000];
const [MOST_SENSITIVE, MOST_RANKED, SAMPLED_ENTRIES] = [6, 14, 5];
const NOUNS = { change: "change", start_infusion: "infusion", bolus: "dose" };

const label = ({ labels, stem }, entry) => labels?.[entry] ?? `${stem}[${entry}]`;
export const valuesOf = (solution, { rows }, by) => rows.map((at) => solution.column(at, by));
const roundToEven = (x) => (x % 1 === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

function thinned(curves, most, omitted) {
  const count = curves[0].length;
  if (count <= most) return (values) => values;
  omitted.push(
    `The ${whole(count)} points are thinned, keeping the highs and lows of each stretch.`,
  );
  const kept = union(thin(curves, most), spaced(0, count - 1, most >> 1).map(Math.floor));
  return (values) => pick(values, kept);
}

/** Positions with both ends and no rhythm, as one might keep time with a cycle. */
function scattered(count, most) {
  const golden = (k) => Math.floor(count * (((k * (Math.sqrt(5) - 1)) / 2) % 1));
  return count <= most ? range(count) : union(range(most - 1).map(golden), [count - 1]);
}

function toldApart(marks, logStart, what, omitted) {
  if (marks.length <= MOST_MARKS) return marks;
  omitted.push(`The ${whole(marks.length)} ${what} are too many to have a mark each.`);
  const axis = marks.map(({ t }) => (logStart === null ? t : Math.log(Math.max(t, logStart))));
  const [low, high] = limits(axis);
  const sliver = (k) => Math.floor(((axis[k] - low) / (high - low || 1)) * (MOST_MARKS - 1));
  return marks.filter((_, k) => sliver(k) !== sliver(k - 1));
}

function curvesOf(solution, series, omitted) {
  const curves = new Map();
  for (const one of series) {
    let entries = range(one.size);
    if (one.size > MOST_CURVES) {
      entries = spaced(0, one.size - 1, SAMPLED_ENTRIES).map(roundToEven);
      omitted.push(
        `Of the ${whole(one.size)} entries of ${one.caption}, ${entries.length} are shown.`,
      );
    }
    for (const entry of entries) {
      let name = label(one, entry);
      while (curves.has(name)) name += "′";
      curves.set(name, solution.column(one.rows[entry]));
    }
  }
  return curves;
}

function heatMap(t, { caption, labels = [], values }, logStart, omitted) {
  const [all, columns] = mapColumns(t, logStart, MOST_CELLS_ACROSS);
  if (all.length > columns.length) {
    omitted.push(`The heat map blends between ${columns.length} of the ${whole(t.length)} times.`);
  }
  const sampled = values.map((row) => pick(row, columns));
  const [cells, merged] = mapRows(sampled, MOST_CELLS_ACROSS);
  if (merged > 1) {
    omitted.push(`Each row of ${caption} is the largest in size of ${whole(merged)} entries.`);
  }
  labels = labels.filter((_, at) => at % merged === 0);
  return { caption, labels, t: pick(t, columns), cells, entries: values.length, merged };
}

function overview(solution, series) {
  const values = series.flatMap((one) => {
    const rows = valuesOf(solution, one);
    const size = magnitude(rows);
    return rows.map((row) => row.map((value) => value / size));
  });
  const labels = series.flatMap((one) => range(one.size).map((entry) => label(one, entry)));
  return { caption: "value / its largest magnitude", labels, values };
}

/** Return a function that shares curves among panels, and keeps to that while an input moves. */
export function arrangement(series, asMaps, logValues) {
  let kept = null;
  return (solution, logStart, omitted) => {
    const { t } = solution;
    if (!t.length) return [];
    let lines = series.filter((one) => !asMaps || one.size === 1);
    let maps = series
      .filter((one) => !lines.includes(one))
      .map((one) => ({ caption: one.caption, values: valuesOf(solution, one) }));
    if (asMaps && !maps.length && series.length > 1) {
      [maps, lines] = [[overview(solution, series)], []];
    }
    const named = curvesOf(solution, lines, omitted);
    const [labels, curves] = [[...named.keys()], [...named.values()]];
    const groups = kept ?? shareAxes(curves, logValues);
    if (t.length > 2) kept = groups;
    const few = curves.length && thinned(curves, MOST_POINTS, omitted);
    const panels = groups.map((group) => ({
      labels: group.map((k) => labels[k]),
      t: few(t),
      curves: group.map((k) => few(curves[k])),
    }));
    return [...panels, ...maps.map((each) => heatMap(t, each, logStart, omitted))];
  };
}

export function phasePanels(solution, series, wanted, omitted) {
  const [{ t }, sampled] = [solution, []];
  const named = curvesOf(solution, series, sampled);
  if (named.size < 2 || !t.length) return [];
  omitted.push(...sampled);
  const offered = [...named.keys()];
  const labels = wanted.length && wanted.every((x) => named.has(x)) ? wanted : offered.slice(0, 2);
  const [kept, joined] = [scattered(t.length, MOST_PHASE_POINTS), t.length <= MOST_PHASE_POINTS];
  if (!joined) {
    omitted.push(`Of ${whole(t.length)} points, ${whole(kept.length)} are drawn, and not joined.`);
  }
  const times = new Set(solution.events.map((event) => event.t));
  const atEvents = range(t.length).filter((at) => times.has(t[at]) && t[at] !== t[at - 1]);
  const marked = scattered(atEvents.length, MOST_MARKS).map((k) => atEvents[k]);
  const path = (positions) => labels.map((name) => pick(named.get(name), positions));
  return [{ labels, t: pick(t, kept), curves: path(kept), joined, offered, events: path(marked) }];
}

export function eventMarks(solution, { stateNames, inputNames }, logStart, omitted) {
  const field = (marks, name) => Float64Array.from(marks, (mark) => mark[name]);
  const events = toldApart(solution.events, logStart, "events", omitted);
  const [end, actions, stretches] = [solution.t.at(-1), {}, []];
  const done = solution.actions.filter((action) => action.t < end);
  for (const [kind, noun] of Object.entries(NOUNS)) {
    const given = done.filter((action) => action.kind === kind);
    if (!given.length) continue;
    const kept = toldApart(given, logStart, `${noun}s`, omitted);
    const targets = union(kept.map((action) => action.target));
    actions[noun] = {
      t: field(kept, "t"),
      value: field(kept, "value"),
      to: Float64Array.from(kept, (action) => targets.indexOf(action.target)),
      names: targets.map((at) => (kind === "change" ? inputNames : stateNames)[at]),
    };
  }
  let running = 0;
  for (const { kind, t } of done) {
    if (kind === "start_infusion" && !running++) stretches.push({ t, end });
    if (kind === "end_infusion" && !--running) stretches.at(-1).end = t;
  }
  // A stretch that has no bar of its own lengthens the one before.
  const apart = new Set(toldApart(stretches, logStart, "stretches of infusion", omitted));
  const bars = [];
  for (const stretch of stretches) {
    if (apart.has(stretch)) bars.push(stretch);
    else bars.at(-1).end = stretch.end;
  }
  return {
    events: { t: field(events, "t"), index: field(events, "index"), count: solution.events.length },
    actions,
    infusions: [field(bars, "t"), field(bars, "end")],
  };
}

/** `inputs` has the name and value of each that was varied. */
export function sensitivityChart(solution, series, inputs, scaled, logStart, omitted) {
  const sizes = inputs.map(({ value }) => value || 1);
  const rowsOf = (one, by) => valuesOf(solution, one, by);
  const effect = influence(solution.t, logStart, series, rowsOf, sizes);
  const isZero = inputs.map(({ value }) => value === 0);
  const ranked = range(inputs.length)
    .sort((a, b) => isZero[a] - isZero[b] || effect[b] - effect[a])
    .slice(0, MOST_RANKED);
  const [drawn, shown] = [union(ranked.slice(0, MOST_SENSITIVE)), series.slice(0, MOST_SENSITIVE)];
  if (shown.length < series.length) {
    omitted.push(
      `The first ${shown.length} of ${whole(series.length)} outputs are drawn: the menu has the ` +
        "others. The ranking is over all.",
    );
  }
  if (drawn.length < inputs.length) {
    const listed = ranked.length < inputs.length ? `, and the first ${ranked.length} listed` : "";
    omitted.push(
      `Of ${whole(inputs.length)} inputs, the first ${drawn.length} are drawn${listed}.`,
    );
  }
  const isSound = (one, by) => rowsOf(one, by).every((row) => row.every(isFinite));
  if (!series.every((one) => sizes.every((_, by) => isSound(one, by)))) {
    omitted.push("Derivatives that are not finite are left out, of the ranking too.");
  }
  const labels = drawn.map((by) => inputs[by].name + (scaled && isZero[by] ? " (per unit)" : ""));
  const most = Math.min(MOST_POINTS, Math.floor((2 * MOST_POINTS) / shown.length));
  const panels = shown.map((one) => {
    const slopes = (entry, isScaled) =>
      drawn.map((by) =>
        solution.column(one.rows[entry], by).map((x) => (isScaled ? x * sizes[by] : x)),
      );
    const add = (sum, row) => sum.map((x, k) => x + Math.abs(row[k]));
    const zeros = new Float64Array(solution.t.length);
    const peak = (entry) => limits(slopes(entry, true).reduce(add, zeros))[1];
    const peaks = one.size > 1 ? range(one.size).map(peak) : [0];
    const entry = peaks.indexOf(limits(peaks)[1]);
    const curves = slopes(entry, scaled);
    const few = thinned(curves, most, omitted);
    const caption = label(one, entry) + (one.size > 1 ? ", the most sensitive entry" : "");
    return { caption, labels, t: few(solution.t), curves: curves.map(few) };
  });
  const ranking = ranked.map((by) => ({
    name: inputs[by].name,
    influence: effect[by],
    perUnit: isZero[by],
    curve: labels[drawn.indexOf(by)] ?? null,
  }));
  return { panels, ranking };
}
