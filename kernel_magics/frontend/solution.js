// The Solution tab.

import { palette, phaseChart, tile, timeChart } from "./charts.js";
import { empty, h, heading, onResize, put, segments, select, toggle } from "./dom.js";
import { shortened, whole } from "./format.js";
import { heatMap } from "./heatmap.js";
import { outcome } from "./outcome.js";

const HEIGHT = 380;

function chooser(series, chosen, onchange) {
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
  const element = h("details.menu", null, summary, h("div", { tabindex: -1 }, rows));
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

const curvesOf = (frame) =>
  frame.panels.flatMap(({ t, labels, curves }) =>
    (curves ?? []).map((values, k) => ({ label: labels[k], t, values })),
  );

export function solutionTab({ channel, opening, shared, habits }) {
  let frame = opening.solution;
  let chosen = frame.chosen;
  let ghosts = new Map();
  const colour = palette();
  const refresh = channel.latest(async () => {
    const maps = view.value === "maps";
    const args = { chosen, maps, log_time: shared.logTime, log_values: logValues.on };
    take(await channel.ask("solution", args));
  });
  const names = { curves: "Curves", maps: "Heat map", phase: "Phase plane" };
  const view = segments("View", names, (value) => ((habits.phase = value === "phase"), refresh()));
  const logTime = toggle("log t", (on) => ((shared.logTime = on), refresh()));
  const logValues = toggle("log y", () => refresh());
  const [up, across] = ["Vertical axis", "Horizontal axis"].map((name) => select(name, [], draw));
  const phaseAxes = h("span.group", null, up, "against", across);
  const outputs = chooser(opening.series, chosen, (now) => ((chosen = now), refresh()));
  const [plots, told] = [h("div.plots"), outcome(opening.variable)];
  const toolbar = h(
    "div.toolbar",
    null,
    view,
    outputs,
    phaseAxes,
    h("span.aside", null, logTime, logValues),
  );

  function take(next) {
    frame = next;
    if (frame.atStart) ghosts = new Map(curvesOf(frame).map((curve) => [curve.label, curve]));
    // Once chosen, the axis stays as it is: it must not flip while a slider is dragged.
    if (!frame.failure) shared.logTime ??= frame.logStart !== null;
    draw();
    logTime.set(frame.logStart !== null);
    told.show(frame);
  }

  function draw() {
    const isPhase = view.value === "phase";
    [phaseAxes.hidden, logTime.hidden] = [!isPhase, isPhase];
    if (!plots.clientWidth) return;
    const size = tile(plots, isPhase ? 1 : frame.panels.length, HEIGHT);
    const options = { size, colour, log: logValues.on, ghosts: frame.atStart ? new Map() : ghosts };
    if (!frame.panels.length) {
      put(plots, empty(chosen.length ? "The solve did not get started." : "Choose some outputs."));
    } else if (isPhase) {
      put(plots, phasePlane(options));
    } else {
      put(
        plots,
        frame.panels.map((each) => (each.cells ? heatMap : timeChart)(each, frame, options)),
      );
    }
  }

  function phasePlane(options) {
    const curves = curvesOf(frame);
    const labels = curves.map((curve) => curve.label);
    phaseAxes.hidden = labels.length < 2;
    if (labels.length < 2) return empty("A phase plane needs two curves: add one under Outputs.");
    if (
      String([...up.options].map((option) => option.value).sort()) !== String(labels.toSorted())
    ) {
      for (const axis of [up, across])
        axis.offer(labels.map((each) => [each, shortened(each, 24)]));
      up.value = labels[1];
    }
    const [x, y] = [across, up].map((axis) => curves[labels.indexOf(axis.value)]);
    return phaseChart(x.t, x, y, frame, options);
  }

  view.set(frame.maps ? "maps" : habits.phase && curvesOf(frame).length > 1 ? "phase" : "curves");
  take(frame);
  onResize(plots, draw);
  return { element: h("div", null, toolbar, plots, told.element), refresh };
}
