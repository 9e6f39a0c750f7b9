// Curves against time, and against each other. A chart calls `say` with a sentence on anything that
// it cannot draw.

import { Axes, swatch } from "./axes.js";
import { h, svg } from "./dom.js";
import { number, shortened } from "./format.js";
import { extent, LARGEST, MOST_DECADES, nearest } from "./scales.js";

const COLOURS = 10;
const LEGEND_HEIGHT = 22;
const MOST_EVENT_LINES = 40;
const TICK = 7;
const ACTIONS = {
  dose: { shape: "m-4 -5h8l-4 8z", tip: "dose to", meaning: "▼ is a dose." },
  infusion: { tip: "infusion rate to", meaning: "A bar along the top is an infusion." },
  change: {
    shape: "m0 -5l4 4l-4 4l-4 -4z",
    tip: "new value of",
    meaning: "◆ is a change of an input, whose slider holds only until then.",
  },
};

/** The colours of `base.css`, again and again. */
export const nthColour = (place) => `var(--dsl-c${place % COLOURS})`;

/** Return a function that gives each label a colour, and the same one ever after. */
export function palette(first = []) {
  const places = new Map(first.map((label, place) => [label, place]));
  return (label) => {
    if (!places.has(label)) places.set(label, places.size);
    return nthColour(places.get(label));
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

export function timeAxis({ span: [start, end], reached, logStart }, say) {
  // The axis holds still while a stop moves about, unless that would leave it nearly empty.
  const isEarly = reached !== start && Math.abs(reached - start) < 0.2 * Math.abs(end - start);
  const ends = [start, isEarly ? reached + 0.03 * (reached - start) : end].sort((a, b) => a - b);
  if (logStart === null) return { domain: ends, label: "t" };
  const first = Math.min(logStart, ends[1] / 10);
  if (first > ends[0]) say(`Log t starts at ${number(first, 2)}.`);
  return { domain: [first, ends[1]], log: true, label: "t" };
}

/** A few events are lines across the chart, and many are ticks along its foot. */
export function markEvents(axes, frame, say) {
  const { events, failure, reached } = frame;
  if (events.count > MOST_EVENT_LINES) axes.uprights(events.t, "event.tick", TICK);
  else axes.uprights(events.t, "event");
  if (failure) axes.uprights([reached], "failure");
  markActions(axes, frame, say);
}

/** Doses and changes hang from the top edge, clear of curves that start from zero. */
function markActions(axes, { actions, infusions }, say) {
  const { left, top } = axes.box;
  const place = (t) => (axes.x(t) > left ? axes.x(t) : left); // A log axis has no place for 0.
  for (const [kind, { t }] of Object.entries(actions)) {
    const { shape, meaning } = ACTIONS[kind];
    const bar = (start, k) => `M${place(start)} ${top}H${place(infusions[1][k])}`;
    const d = shape
      ? Array.from(t, (at) => `M${place(at)} ${top}${shape}`)
      : Array.from(infusions[0], bar);
    axes.above.append(svg(`path.action.${kind}`, { d: d.join("") }));
    say(meaning);
  }
}

/** Return the rows of a tip for the event, dose or change nearest to the pixel `x`, if close. */
function marksAt(axes, { events, actions }, x) {
  const near = ({ t }, row) => {
    const at = nearest(t, axes.x.invert(x));
    return Math.abs(axes.x(t[at]) - x) < 4 ? [{ t: t[at], row: row(at) }] : [];
  };
  const action = ([kind, { t, to, names, value }]) =>
    near({ t }, (at) => [`${ACTIONS[kind].tip} ${names[to[at]]}`, number(value[at], 6)]);
  return [
    ...near(events, (at) => [`stop[${events.index[at]}] at`, number(events.t[at], 6)]),
    ...Object.entries(actions).flatMap(action),
  ];
}

/** Say which of the `curves`, each a list of arrays, have values with no place on a scale. */
export function sayUndrawn(labels, curves, log, say) {
  const [lowest] = (log && extent(curves.flat(), true)) || [0];
  const tell = (isOut, sentence) => {
    const found = labels.filter((_, k) => curves[k].some((values) => values.some(isOut)));
    if (found.length) say(sentence(found.map((label) => shortened(label, 24)).join(", ")));
  };
  tell(
    (value) => !(Math.abs(value) < LARGEST),
    (names) => `Values of ${names} that are not finite, or beyond 1e300, are left out.`,
  );
  if (!log) return;
  tell(
    (value) => value <= 0,
    (names) => `The log scale leaves out values of ${names} that are 0 or negative.`,
  );
  tell(
    (value) => value > 0 && value < lowest,
    (names) => `The log scale spans ${MOST_DECADES} decades, and ${names} goes below it.`,
  );
}

/** Make room for the `ghosts`, which steadies the axis, unless they would flatten the curves. */
function domain(curves, ghosts, log) {
  const [own, both] = [extent(curves, log), extent([...curves, ...ghosts], log)];
  return own && (log || own[1] - own[0] > 0.15 * (both[1] - both[0])) ? both : own;
}

export const peak = (arrays) => Math.max(...(extent(arrays) ?? [0]).map(Math.abs));

/** Leave out the last moments of a failed solve, if they would flatten all that came before. */
export function beforeBlowUp(t, curves, say) {
  const early = curves.map((values) =>
    values.subarray(0, nearest(t, t[0] + 0.98 * (t.at(-1) - t[0])) + 1),
  );
  const [part, all] = [early, curves].map((each) =>
    extent(each)?.reduce((low, high) => high - low),
  );
  if (!(part > 0 && all > 10 * part)) return curves;
  say?.(
    `The scale leaves out the last moments, when values reach ${number(peak(curves), 2)} in size.`,
  );
  return early;
}

/** `ghosts` maps labels to the `{t, values}` that they had with the starting inputs. */
export function timeChart(panel, frame, { size, colour, say, log = false, ghosts = new Map() }) {
  const { t, labels, curves } = panel;
  const before = labels.map((label) => ghosts.get(label));
  const judged = frame.failure && !log ? beforeBlowUp(t, curves, say) : curves;
  sayUndrawn(
    labels,
    curves.map((values) => [values]),
    log,
    say,
  );
  const earlier = before.map((ghost) => ghost?.values ?? []);
  const y = { domain: domain(judged, earlier, log), log };
  const description = `${labels.join(", ")} against time`;
  const axes = new Axes({ ...size, x: timeAxis(frame, say), y, description });
  markEvents(axes, frame, say);
  before.forEach(
    (ghost, k) => ghost && axes.line(ghost.t, ghost.values, colour(labels[k]), "ghost"),
  );
  curves.forEach((values, k) => axes.line(t, values, colour(labels[k])));
  if (t.length === 1) {
    axes.inside.append(...curves.map(([v], k) => axes.dot(t[0], v, colour(labels[k])) ?? ""));
  }
  axes.follow((x) => {
    const close = marksAt(axes, frame, x);
    const at = nearest(t, close[0]?.t ?? axes.x.invert(x));
    const dots = curves.map((values, k) => axes.dot(t[at], values[at], colour(labels[k])));
    const rows = curves.map((v, k) => [
      shortened(labels[k], 32),
      number(v[at], 6),
      colour(labels[k]),
    ]);
    rows.push(...close.map((mark) => mark.row));
    return {
      marks: [axes.upright(t[at], "cursor"), dots],
      rows: [["t", number(t[at], 6)], ...rows],
    };
  });
  const legend = panel.caption ? key(panel.caption) : labels.map((each) => key(each, colour(each)));
  return figure(legend, axes.element);
}

/** Draw a path, in pieces where it jumps at one instant, or else as its points alone. */
function drawPath(axes, { t, curves: [xs, ys], joined }, colour, kind) {
  if (!joined) return axes.points(xs, ys, colour, kind);
  axes.line(xs, ys, colour, kind, (at) => t[at] === t[at - 1]);
}

/** `log` holds a flag for each axis, and `ghost` is the panel with the starting inputs. */
export function phaseChart(panel, { size, say, log, ghost }) {
  const { t, labels, curves } = panel;
  const [colour, first, last] = [0, 2, 1].map(nthColour);
  const [across, up] = labels.map((label, k) => ({ label, values: curves[k] }));
  const [x, y] = curves.map((values, k) => {
    sayUndrawn([labels[k]], [[values]], log[k], say);
    const around = domain([values], ghost ? [ghost.curves[k]] : [], log[k]);
    return { domain: around, log: log[k], margin: 0.05 };
  });
  const description = `${up.label} against ${across.label}`;
  const axes = new Axes({
    ...size,
    x: { ...x, label: shortened(across.label, 16) },
    y,
    description,
  });
  if (ghost) drawPath(axes, ghost, colour, "ghost");
  drawPath(axes, panel, colour, "curve");
  axes.points(...panel.events, "var(--dsl-faint)", "at-events");
  const dot = (at, fill) => axes.dot(across.values[at], up.values[at], fill);
  axes.inside.append(svg("g", null, dot(0, first), dot(t.length - 1, last)));
  axes.follow((px, py) => {
    const gap = (k) => Math.hypot(axes.x(across.values[k]) - px, axes.y(up.values[k]) - py);
    const at = t.reduce((best, _, k) => (gap(k) < gap(best) || isNaN(gap(best)) ? k : best), 0);
    const rows = [across, up].map(({ label, values }) => [label, number(values[at], 6)]);
    return { marks: dot(at, colour), rows: [["t", number(t[at], 6)], ...rows] };
  });
  const events = panel.events[0].length > 0 && key("event", "var(--dsl-faint)");
  const ends = h("span.aside", null, key("start", first), events, key("end", last));
  return figure([key(up.label), ends], axes.element);
}
