// Curves against time, and against each other.

import { Axes, swatch } from "./axes.js";
import { h, svg } from "./dom.js";
import { number, shortened } from "./format.js";
import { extent, nearest } from "./scales.js";

const COLOURS = 10;
const LEGEND_HEIGHT = 22;
const MOST_EVENT_LINES = 40;

/** Return a function that gives each label a colour, and the same one ever after. */
export function palette(first = []) {
  const places = new Map(first.map((label, place) => [label, place]));
  return (label) => {
    if (!places.has(label)) places.set(label, places.size);
    return `var(--dsl-c${places.get(label) % COLOURS})`;
  };
}

/** Lay `count` figures out in `host`, and return the size that each has for its axes. */
export function tile(host, count, height) {
  const columns = count > 3 && host.clientWidth > 560 ? 2 : 1;
  host.style.gridTemplateColumns = `repeat(${columns}, minmax(0, 1fr))`;
  const each = Math.max(140, height / Math.ceil(count / columns));
  return {
    width: Math.floor(host.clientWidth / columns),
    height: Math.floor(each) - LEGEND_HEIGHT,
  };
}

export const figure = (legend, ...body) =>
  h("div.figure", null, h("div.legend", null, legend), body);
export const key = (label, colour) =>
  h("span.key", { title: label }, swatch(colour), shortened(label, 44));

export function timeAxis({ span: [start, end], reached, logStart }) {
  // The axis holds still while a stop moves about, unless that would leave it nearly empty.
  const isEarly = reached !== start && Math.abs(reached - start) < 0.2 * Math.abs(end - start);
  const ends = [start, isEarly ? reached + 0.03 * (reached - start) : end].sort((a, b) => a - b);
  const log = logStart !== null;
  return { domain: log ? [Math.min(logStart, ends[1] / 10), ends[1]] : ends, log, label: "t" };
}

export function markEvents(axes, frame) {
  const kind = frame.events.length > MOST_EVENT_LINES ? "event.faint" : "event";
  const marks = frame.events.map((event) => axes.upright(event.t, kind));
  if (frame.failure) marks.push(axes.upright(frame.reached, "failure"));
  axes.inside.append(...marks.filter(Boolean));
}

/** Make room for the `ghosts`, which steadies the axis, unless they would flatten the curves. */
function domain(curves, ghosts, log) {
  const [own, both] = [extent(curves, log), extent([...curves, ...ghosts], log)];
  return own && (log || own[1] - own[0] > 0.15 * (both[1] - both[0])) ? both : own;
}

/** Leave out the last moments of a failed solve, if they would flatten all that came before. */
function beforeBlowUp(t, curves) {
  const early = curves.map((values) =>
    values.subarray(0, nearest(t, t[0] + 0.98 * (t.at(-1) - t[0])) + 1),
  );
  const [part, all] = [early, curves].map((each) =>
    extent(each)?.reduce((low, high) => high - low),
  );
  return part > 0 && all > 10 * part ? early : curves;
}

/** `ghosts` maps labels to the `{t, values}` that they had with the starting inputs. */
export function timeChart(panel, frame, { size, colour, log = false, ghosts = new Map() }) {
  const { t, labels, curves } = panel;
  const before = labels.map((label) => ghosts.get(label));
  const judged = frame.failure && !log ? beforeBlowUp(t, curves) : curves;
  const y = {
    domain: domain(
      judged,
      before.map((ghost) => ghost?.values ?? []),
      log,
    ),
    log,
  };
  const description = `${labels.join(", ")} against time`;
  const axes = new Axes({ ...size, x: timeAxis(frame), y, description });
  markEvents(axes, frame);
  before.forEach(
    (ghost, k) => ghost && axes.line(ghost.t, ghost.values, colour(labels[k]), "ghost"),
  );
  curves.forEach((values, k) => axes.line(t, values, colour(labels[k])));
  if (t.length === 1) {
    axes.inside.append(...curves.map(([v], k) => axes.dot(t[0], v, colour(labels[k])) ?? ""));
  }
  axes.follow((x) => {
    const event = frame.events.find((each) => Math.abs(axes.x(each.t) - x) < 4);
    const at = nearest(t, event?.t ?? axes.x.invert(x));
    const dots = curves.map((values, k) => axes.dot(t[at], values[at], colour(labels[k])));
    const rows = curves.map((v, k) => [
      shortened(labels[k], 32),
      number(v[at], 6),
      colour(labels[k]),
    ]);
    if (event) rows.push(["event", `stop[${event.index}]`]);
    return {
      marks: [axes.upright(t[at], "cursor"), dots],
      rows: [["t", number(t[at], 6)], ...rows],
    };
  });
  const legend = panel.caption ? key(panel.caption) : labels.map((each) => key(each, colour(each)));
  return figure(legend, axes.element);
}

/** `across` and `up` each hold a `label` and its `values` at the times `t`. */
export function phaseChart(t, across, up, frame, { size, log, ghosts }) {
  const colour = "var(--dsl-c0)";
  const before = [across, up].map(({ label }) => ghosts.get(label)?.values ?? []);
  const [x, y] = [across, up].map(({ values }, k) => ({
    domain: domain([values], [before[k]], log),
    log,
    margin: 0.05,
  }));
  const description = `${up.label} against ${across.label}`;
  const axes = new Axes({
    ...size,
    x: { ...x, label: shortened(across.label, 16) },
    y,
    description,
  });
  if (before[0].length === before[1].length) axes.line(...before, colour, "ghost");
  axes.line(across.values, up.values, colour);
  const dot = (at, fill) => axes.dot(across.values[at], up.values[at], fill);
  const events = frame.events.map((event) => dot(nearest(t, event.t), "var(--dsl-faint)"));
  const [first, last] = ["var(--dsl-c2)", "var(--dsl-c1)"];
  axes.inside.append(svg("g", null, events, dot(0, first), dot(t.length - 1, last)));
  axes.follow((px, py) => {
    const gap = (k) => Math.hypot(axes.x(across.values[k]) - px, axes.y(up.values[k]) - py);
    const at = t.reduce((best, _, k) => (gap(k) < gap(best) || isNaN(gap(best)) ? k : best), 0);
    const rows = [across, up].map(({ label, values }) => [label, number(values[at], 6)]);
    return { marks: dot(at, colour), rows: [["t", number(t[at], 6)], ...rows] };
  });
  const ends = h("span.aside", null, key("start", first), key("end", last));
  return figure([key(up.label), ends], axes.element);
}
