// The Solution tab.

import { palette, phaseChart, tile, timeChart } from "./charts.js";
import { downloader } from "./download.js";
import { empty, h, heading, onResize, put, segments, select, toggle } from "./dom.js";
import { shortened, whole } from "./format.js";
import { heatMap } from "./heatmap.js";
import { outcome } from "./outcome.js";

const HEIGHT = 380;
const DASHED = "Dashed: with the starting inputs.";

function chooser({ series, unoffered }, chosen, onchange) {
  const boxes = series.map((_, at) =>
    h("input", { type: "checkbox", checked: chosen.includes(at) ? "" : null }),
  );
  const rows = series.map(({ caption, size, output }, at) => [
    !output && series[at - 1]?.output && heading("States and other tensors"),
    h(
      "label",
      { title: caption },
      boxes[at],
      h("span", null, shortened(caption, 44)),
      size > 1 && h("small", null, whole(size)),
    ),
  ]);
  const summary = h("summary.button");
  const tell = () => {
    const outputs = boxes.filter((_, at) => series[at].output);
    const shown = outputs.filter((box) => box.checked).length;
    put(
      summary,
      "Outputs",
      shown < outputs.length && h("small", null, `${shown} of ${outputs.length}`),
    );
  };
  tell();
  const rest = unoffered.map((sentence) => h("p.caption", null, sentence));
  const list = h("div", { tabindex: -1 }, rows, rest);
  const element = h("details.menu", null, summary, list);
  element.onchange = () => {
    tell();
    onchange(boxes.flatMap((box, at) => (box.checked ? [at] : [])));
  };
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    summary.focus();
    element.open = false;
  });
  element.addEventListener("focusout", ({ relatedTarget }) => {
    if (!element.contains(relatedTarget)) element.open = false;
  });
  return element;
}

const curvesOf = (panels) =>
  panels.flatMap(({ t, labels, curves }) =>
    (curves ?? []).map((values, k) => [labels[k], { t, values }]),
  );

export function solutionTab({ channel, opening, shared, habits }) {
  let frame = opening.solution;
  let chosen = frame.chosen;
  let axes = [];
  /** The panels with the starting inputs, and all else that they depend on. */
  let start = { key: null, panels: [] };
  const colour = palette();
  const refresh = channel.latest(async () => {
    const args = {
      chosen,
      maps: view.value === "maps",
      log_time: shared.logTime,
      log_values: logValues.on,
      phase: view.value === "phase" ? axes : null,
    };
    const next = await channel.ask("solution", args);
    const key = JSON.stringify([args.chosen, args.maps, args.phase, next.settings]);
    if (next.atStart) start = { key, panels: next.panels };
    else if (key !== start.key && next.panels.some((panel) => panel.curves)) {
      start = { key, panels: (await channel.ask("solution", { ...args, at_start: true })).panels };
    }
    take(next);
  });
  const names = { curves: "Curves", maps: "Heat map", phase: "Phase plane" };
  const view = segments("View", names, (value) => {
    habits.phase = value === "phase";
    refresh();
  });
  const logTime = toggle("log t", (on) => {
    shared.logTime = on;
    refresh();
  });
  const logAcross = toggle("log x", draw);
  const logValues = toggle("log y", () => refresh());
  const [up, across] = ["Vertical axis", "Horizontal axis"].map((name) =>
    select(name, [], () => {
      axes = [across.value, up.value];
      refresh();
    }),
  );
  const phaseAxes = h("span.group", null, up, "against", across);
  const outputs = chooser(opening, chosen, (now) => {
    chosen = now;
    refresh();
  });
  const [plots, told] = [h("div.plots"), outcome(opening.variable)];
  const csv = downloader(channel, "csv", "CSV", `${opening.name}.csv`, "Download the solution");
  const toolbar = h(
    "div.toolbar",
    null,
    view,
    outputs,
    phaseAxes,
    h("span.aside", null, logTime, logAcross, logValues, csv),
  );

  function take(next) {
    frame = next;
    // Once chosen, the axis stays as it is: it must not flip while a slider is dragged.
    if (!frame.failure) shared.logTime ??= frame.logStart !== null;
    logTime.set(frame.logStart !== null);
    draw();
  }

  function draw() {
    const { panels } = frame;
    const isPhase = Boolean(panels[0]?.offered);
    [phaseAxes.hidden, logAcross.hidden, logTime.hidden] = [!isPhase, !isPhase, isPhase];
    const undrawn = [];
    if (plots.clientWidth) {
      const before = frame.atStart || !panels.some((panel) => panel.curves) ? [] : start.panels;
      if (before.length) undrawn.push(DASHED);
      const size = tile(plots, panels.length || 1, HEIGHT);
      const options = { size, colour, log: logValues.on, say: (text) => undrawn.push(text) };
      put(plots, isPhase ? phasePlane(before[0], options) : overTime(before, options));
    }
    told.show(frame, undrawn);
  }

  function overTime(before, options) {
    const ghosts = new Map(curvesOf(before));
    const chart = (each) => (each.cells ? heatMap : timeChart)(each, frame, { ...options, ghosts });
    if (frame.panels.length) return frame.panels.map(chart);
    if (!chosen.length) return empty("Choose some outputs.");
    if (view.value !== "phase" || !frame.steps) return empty("The solve did not get started.");
    return empty("A phase plane needs two curves: add one under Outputs.");
  }

  function phasePlane(ghost, options) {
    const [panel] = frame.panels;
    [across, up].forEach((menu, k) => {
      if (String([...menu.options].map((each) => each.value)) !== String(panel.offered)) {
        menu.offer(panel.offered.map((each) => [each, shortened(each, 24)]));
      }
      menu.value = panel.labels[k];
    });
    return phaseChart(panel, { ...options, log: [logAcross.on, logValues.on], ghost });
  }

  const hasPhase = habits.phase && curvesOf(frame.panels).length > 1;
  view.set(frame.maps ? "maps" : hasPhase ? "phase" : "curves");
  take(frame);
  onResize(plots, draw);
  return { element: h("div", null, toolbar, plots, told.element), refresh };
}
