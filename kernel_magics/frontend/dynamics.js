// The Dynamics tab: a phase portrait, and beside it the bifurcation diagram for one input.

import { rangeAround } from "./controls.js";
import { button, empty, h, keepingFocus, mark, onResize, put, select } from "./dom.js";
import { diagramChart, portraitChart } from "./dynamics-charts.js";
import { shortened } from "./format.js";

const HEIGHT = 330;
const MOST_STARTS = 12;
const PAUSE = 200; // Milliseconds that the other inputs must rest before the diagram is redone.

const offered = (names) => names.map((name, at) => [at, shortened(name, 16)]);

/** Both ends of the slider of an input that began at `start`, and is now at `value`. */
function sliderSpan(start, value, last) {
  const ends = (range) => [range.value(-1), range.value(1)].sort((a, b) => a - b);
  const holds = (span) => span && span[0] <= value && value <= span[1];
  return [last, ends(rangeAround(start))].find(holds) ?? ends(rangeAround(value));
}

export function dynamicsTab({ channel }) {
  let [choices, portrait, diagram, span, diagramFor, timer] = [];
  let [starts, paths, limits, isZoomed] = [[], [], null, false];
  const names = () => [across, up].map((menu) => choices.states[menu.value]).filter(Boolean);

  const follow = async (start, { limits, duration }) =>
    (await channel.ask("trajectory", { names: names(), start, limits, duration })).path;

  const refresh = channel.latest(async () => {
    if (!choices) offer(await channel.ask("dynamics"));
    if (choices.reason) return put(element, empty(choices.reason));
    const asked = limits;
    const next = await channel.ask("portrait", { names: names(), limits, may_grow: !isZoomed });
    paths = next.reason ? [] : await Promise.all(starts.map((start) => follow(start, next)));
    if (limits === asked) limits = next.limits ?? null;
    portrait = next;
    planDiagram();
    draw();
  });

  const addStart = channel.latest(async (start) => {
    starts = [...starts, start].slice(-MOST_STARTS);
    const path = await follow(start, portrait);
    if (starts.includes(start)) paths = [...paths, path].slice(-starts.length); // Unless cleared.
    draw();
  });

  /** The chosen input only moves the marker. Anything else needs a new diagram. */
  function planDiagram() {
    if (!choices.inputs.length) return;
    const position = Number(input.value);
    span = sliderSpan(choices.starts[position], portrait.values[position], span);
    const request = { position, name: choices.states[across.value], span };
    const key = JSON.stringify([request, portrait.values.filter((_, at) => at !== position)]);
    if (key === diagramFor) return;
    clearTimeout(timer);
    timer = setTimeout(() => loadDiagram(request, key), diagram ? PAUSE : 0);
    diagramFor = key;
    mark(right, "stale", true);
  }

  const loadDiagram = channel.latest(async (request, key) => {
    diagram = await channel.ask("diagram", request);
    diagram.position = request.position;
    mark(right, "stale", key !== diagramFor);
    draw();
  });

  function offer(reply) {
    choices = reply;
    if (reply.reason) return;
    across.offer(offered(reply.states));
    up.offer(offered(reply.states));
    input.offer(offered(reply.inputs));
    up.value = up.kept = 1;
    across.kept = 0;
    plane.hidden = clear.hidden = reply.states.length < 2;
    along.hidden = !reply.inputs.length;
  }

  /** Choosing the other axis's state swaps the two. */
  function choosePlane(chosen, other) {
    if (chosen.value === other.value) other.value = chosen.kept;
    for (const menu of [chosen, other]) menu.kept = menu.value;
    starts = [];
    zoom(null);
  }

  function zoom(factor) {
    const about = ([low, high]) =>
      [-1, 1].map((side) => (low + high + side * factor * (high - low)) / 2);
    [limits, isZoomed] = factor && limits ? [limits.map(about), true] : [null, false];
    refresh();
  }

  function draw() {
    if (!portrait || !left.clientWidth) return;
    const size = (host) => ({ width: host.clientWidth, height: HEIGHT });
    clear.disabled = !starts.length;
    keepingFocus(element, () => {
      put(left, portraitChart(portrait, paths, size(left), addStart));
      if (!choices.inputs.length) put(right, empty("A bifurcation diagram needs an input."));
      else if (diagram) {
        put(right, diagramChart(diagram, portrait.values[diagram.position], size(right)));
      }
    });
  }

  const across = select("State across", [], () => choosePlane(across, up));
  const up = select("State up", [], () => choosePlane(up, across));
  const input = select("Input of the diagram", [], () => {
    span = null;
    refresh();
  });
  const forget = () => {
    [starts, paths] = [[], []];
    draw();
  };
  const clear = button("Clear", forget, { title: "Remove the trajectories that were clicked" });
  const plane = h("span.group", null, up, "against", across);
  const along = h("span.aside", null, "diagram along", input);
  const toolbar = h(
    "div.toolbar",
    null,
    plane,
    button("−", () => zoom(1.6), { "aria-label": "Zoom out" }),
    button("+", () => zoom(1 / 1.6), { "aria-label": "Zoom in" }),
    button("Fit", () => zoom(null), { title: "Frame the trajectory and the equilibria" }),
    clear,
    along,
  );
  const [left, right] = [h("div.portrait"), h("div.diagram")];
  const element = h("div", null, toolbar, h("div.dynamics", null, left, right));
  onResize(element, draw);
  return { element, refresh };
}
