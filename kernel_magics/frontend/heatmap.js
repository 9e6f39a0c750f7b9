// A vector's entries against time, as colours, beside its profile at the time pointed at.

import { Axes } from "./axes.js";
import { beforeBlowUp, figure, key, markEvents, nthColour, peak } from "./charts.js";
import { sayUndrawn, timeAxis } from "./charts.js";
import { h, put } from "./dom.js";
import { number, shortened } from "./format.js";
import { extent, nearest } from "./scales.js";

// Samples of viridis (van der Walt and Smith, CC0), and a ramp from blue through white to red.
const ONE_SIGN = "440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725".split(" ");
const BOTH_SIGNS = "1c4f9c 5b93d1 b5d1ec f6f6f6 f5c0ab dc7257 a81f26".split(" ");
const [PROFILES, PROFILE_COLOUR] = [5, nthColour(0)];
const LEAST_WIDTH_FOR_PROFILE = 620;
const RUNAWAY = 1000; // Growth beyond which even colours would show only the end.

function shades(stops) {
  const rgb = stops.map((hex) => hex.match(/../g).map((pair) => parseInt(pair, 16)));
  return Array.from({ length: 256 }, (_, level) => {
    const along = (level / 255) * (rgb.length - 1);
    const [from, share] = [Math.floor(along), along % 1];
    const mixed = rgb[from].map((part, k) => part + share * ((rgb[from + 1]?.[k] ?? part) - part));
    return [...mixed, 255];
  });
}

/** If the values end far larger than they were halfway, return their size at first; else 0. */
function unitOfRunaway(t, cells) {
  const sizeUpTo = (at) => peak(cells.map((row) => row.subarray(0, at + 1)));
  const halfway = sizeUpTo(nearest(t, (t[0] + t.at(-1)) / 2));
  return halfway > 0 && peak(cells) > RUNAWAY * halfway ? sizeUpTo(0) || halfway / RUNAWAY : 0;
}

/** With a `unit`, colours are even below that size and logarithmic above it, for either sign. */
function colouring({ domain, log }, unit, say) {
  let [low, high] = domain ?? [1, 1];
  const forth = log ? Math.log : unit ? (x) => Math.asinh(x / unit) : (x) => x;
  if (unit) say(`The values run away, so beyond ${number(unit, 2)} the colours are logarithmic.`);
  const isSigned = !log && Math.min(forth(-low), forth(high)) > 0.05 * forth(Math.max(-low, high));
  if (isSigned) [low, high] = [Math.min(low, -high), Math.max(-low, high)];
  const stops = isSigned ? BOTH_SIGNS : ONE_SIGN;
  const table = shades(stops);
  const [zero, range] = [forth(low), forth(high) - forth(low) || 1];
  const gradient = `background:linear-gradient(90deg,${stops.map((hex) => `#${hex}`)})`;
  const level = (value) => Math.round((255 * (forth(value) - zero)) / range);
  const isDrawn = (value) => Number.isFinite(value) && !(log && value <= 0);
  return {
    shade: (value) => isDrawn(value) && table[Math.min(255, Math.max(0, level(value)))],
    bar: h("span.aside", null, number(low), h("i.ramp", { style: gradient }), number(high)),
  };
}

/** Each pixel's column lies between two times, and takes a value between theirs. */
function paint(axes, { t, cells }, shade) {
  const { left, top, width, height } = axes.box;
  const columns = Math.ceil(width);
  const style = `left:${left}px;top:${top}px;width:${width}px;height:${height}px`;
  const canvas = h("canvas.cells", { width: columns, height: cells.length, style });
  const image = new ImageData(columns, cells.length);
  for (let column = 0, at = 0; column < columns; column++) {
    const time = axes.x.invert(left + column + 0.5);
    if (time > t.at(-1)) break;
    if (axes.x(t[0]) > left + column + 1) continue;
    while (at + 2 < t.length && t[at + 1] < time) at++;
    const share = Math.max(0, (time - t[at]) / (t[at + 1] - t[at]) || 0);
    cells.forEach((row, entry) => {
      const colour = shade(row[at] + (share && share * (row[at + 1] - row[at])));
      if (colour) image.data.set(colour, 4 * ((cells.length - 1 - entry) * columns + column));
    });
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function profileChart({ t, cells, merged, entries, caption }, across, size, y) {
  const places = cells.map((_, row) => row * merged);
  const axes = new Axes({
    ...size,
    x: { domain: [0, entries - 1], whole: true, spacing: 60 },
    y,
    description: `profiles of ${caption}`,
  });
  const legend = h("span.aside");
  const column = (at) => cells.map((row) => row[at]);
  const [first, last] = [across(t[0]), across(t.at(-1))];
  const show = (chosen) => {
    put(axes.inside);
    for (let k = 0; k < PROFILES; k++) {
      const at = nearest(t, across.invert(first + (k * (last - first)) / (PROFILES - 1)));
      axes.line(places, column(at), "var(--dsl-faint)", "ghost.solid");
    }
    axes.line(places, column(chosen), PROFILE_COLOUR);
    put(legend, key(`t = ${number(t[chosen])}`, PROFILE_COLOUR));
  };
  show(t.length - 1);
  return { element: figure([key("along the entries"), legend], axes.element), show };
}

export function heatMap(panel, frame, { size, log, say }) {
  const { t, cells, labels, merged, entries, caption } = panel;
  const hasProfile = size.width >= LEAST_WIDTH_FOR_PROFILE && !labels.length && t.length > 0;
  const width = hasProfile ? Math.round(0.62 * size.width) : size.width;
  const named = labels.length && 14 * labels.length < size.height;
  const ticks = named && labels.map((label, row) => [row * merged, shortened(label, 16)]);
  const y = { domain: [-0.5, cells.length * merged - 0.5], margin: 0, whole: true, ticks };
  const description = `heat map of ${caption}`;
  const axes = new Axes({ ...size, width, x: timeAxis(frame, say), y, description, grid: false });
  const early = (tell) => (frame.failure && !log ? beforeBlowUp(t, cells, tell) : cells);
  const unit = log ? 0 : unitOfRunaway(t, early());
  const judged = unit ? cells : early(say);
  const values = { domain: extent(judged, log), log };
  sayUndrawn([caption], [cells], log, say);
  const { shade, bar } = colouring(values, unit, say);
  axes.element.prepend(paint(axes, panel, shade));
  markEvents(axes, frame, say);
  const profile =
    hasProfile && profileChart(panel, axes.x, { ...size, width: size.width - width }, values);
  axes.follow((px, py) => {
    const at = nearest(t, axes.x.invert(px));
    const row = Math.min(cells.length - 1, Math.floor((axes.y.invert(py) + 0.5 + 1e-6) / merged));
    const range = merged > 1 ? `:${Math.min(entries, (row + 1) * merged)}` : "";
    const label = labels[row] ?? `${shortened(caption, 24)}[${row * merged}${range}]`;
    if (profile) profile.show(at);
    const rows = [
      ["t", number(t[at], 6)],
      [label, number(cells[row][at], 6)],
    ];
    return { marks: axes.upright(t[at], "cursor"), rows };
  });
  const map = figure([key(caption), bar], axes.element);
  return profile ? h("div.pair", null, map, profile.element) : map;
}
