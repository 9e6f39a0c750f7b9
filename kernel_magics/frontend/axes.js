// One set of axes in SVG, with a pointer that reads values by mouse or by arrow key.

import { h, put, svg } from "./dom.js";
import { scale } from "./scales.js";

const [TOP, BOTTOM, RIGHT, LEAST_LEFT] = [6, 22, 16, 48];
const FAR = 1e5;

export class Axes {
  /** `x` and `y` each hold a `domain`, an optional `label`, and the options of `scale`. */
  constructor({ width, height, x, y, description, grid = true }) {
    const bottom = height - BOTTOM;
    this.y = scale(y.domain, [bottom, TOP], {
      margin: 0.05,
      spacing: Math.min(48, height / 5),
      ...y,
    });
    if (y.ticks) this.y.ticks = y.ticks;
    const left = Math.max(LEAST_LEFT, 10 + 6.4 * Math.max(...this.y.ticks.map((t) => t[1].length)));
    const right = width - RIGHT - (x.label ? 6 * x.label.length : 0);
    this.x = scale(x.domain, [left, right], x);
    this.box = { left, top: TOP, width: Math.max(1, right - left), height: bottom - TOP };
    // An inner <svg> clips what is drawn in it, and needs no id.
    const clip = { x: left - 3, y: TOP - 3, width: this.box.width + 6, height: bottom - TOP + 6 };
    this.inside = svg("svg", { ...clip, viewBox: Object.values(clip).join(" ") });
    this.above = svg("g");
    this.pointer = svg("g.pointer");
    this.tip = h("div.tip", { hidden: "", role: "status" });
    const across = (at, kind) => svg(`line.${kind}`, { x1: left, x2: right, y1: at, y2: at });
    const drawing = svg(
      "svg",
      { width, height, role: "img", "aria-label": description },
      this.y.ticks.map(([value, text]) => [
        grid && across(this.y(value), value === 0 ? "axis" : "grid"),
        svg("text", { x: left - 7, y: this.y(value) + 3.5, "text-anchor": "end" }, text),
      ]),
      this.x.ticks.map(([value, text]) => [
        svg("line.axis", { x1: this.x(value), x2: this.x(value), y1: bottom, y2: bottom + 4 }),
        svg("text", { x: this.x(value), y: bottom + 16, "text-anchor": "middle" }, text),
      ]),
      x.label && svg("text.variable", { x: right + 8, y: bottom + 4 }, x.label),
      across(bottom, "axis"),
      this.inside,
      this.above,
      this.pointer,
    );
    this.element = h("div.axes", null, drawing, this.tip);
  }

  /** The path through the points, broken wherever one cannot be drawn, or `jumpsTo` it. */
  trace(xs, ys, jumpsTo) {
    let [path, pen, last] = ["", "M", [NaN, NaN]];
    for (let at = 0; at < xs.length; at++) {
      const [x, y] = [this.x(xs[at]), this.y(ys[at])];
      const drawable = Number.isFinite(x + y);
      if (jumpsTo?.(at)) pen = "M";
      // Points within a pixel of the last one cost time to paint, and show nothing.
      const isClose = Math.abs(x - last[0]) < 1 && Math.abs(y - last[1]) < 1;
      if (isClose && pen === "L" && at < xs.length - 1) continue;
      if (drawable) path += `${pen}${bounded(x)} ${bounded(y)}`;
      last = [x, y];
      pen = drawable ? "L" : "M";
    }
    return path;
  }

  line(xs, ys, colour, kind = "curve", jumpsTo = null) {
    const d = this.trace(xs, ys, jumpsTo);
    this.inside.append(svg(`path.${kind}`, { d, style: `stroke:${colour}` }));
  }

  points(xs, ys, colour, kind) {
    const places = Array.from(xs, (x, at) => [this.x(x), this.y(ys[at])]);
    const drawable = places.filter(([x, y]) => Number.isFinite(x + y));
    const d = drawable.map(([x, y]) => `M${bounded(x)} ${bounded(y)}h0`).join("");
    if (d) this.inside.append(svg(`path.${kind}.points`, { d, style: `stroke:${colour}` }));
  }

  /** Lines that rise from the foot of the chart, by `length` pixels or to its top. */
  uprights(values, kind, length = this.box.height) {
    const places = Array.from(values, this.x).filter(Number.isFinite);
    const d = places.map((x) => `M${bounded(x)} ${this.box.top + this.box.height}v${-length}`);
    if (d.length) this.inside.append(svg(`path.${kind}`, { d: d.join("") }));
  }

  upright(value, kind) {
    const [x, { top, height }] = [this.x(value), this.box];
    if (!Number.isFinite(x)) return null;
    return svg(`line.${kind}`, { x1: x, x2: x, y1: top, y2: top + height });
  }

  dot(x, y, colour) {
    const [cx, cy] = [this.x(x), this.y(y)];
    const { top, height } = this.box;
    if (!Number.isFinite(cx) || !(cy >= top - 1 && cy <= top + height + 1)) return null;
    return svg("circle.dot", { cx, cy, r: 3.5, style: `fill:${colour}` });
  }

  /** `read(x, y)` takes pixels, and returns the `marks` to draw and the `rows` of the tip. */
  follow(read) {
    const { element, box } = this;
    let at = [box.left + box.width / 2, box.top + box.height / 2];
    const show = (x, y) => {
      at = [within(x, box.left, box.width), within(y, box.top, box.height)];
      const { marks, rows } = read(...at);
      put(this.pointer, marks);
      put(this.tip, rows.map(tipRow));
      this.tip.hidden = false;
      const fits = at[0] + 14 + this.tip.offsetWidth < element.clientWidth;
      this.tip.style.left = `${Math.max(0, at[0] + (fits ? 14 : -14 - this.tip.offsetWidth))}px`;
    };
    const hide = () => {
      put(this.pointer);
      this.tip.hidden = true;
    };
    element.tabIndex = 0;
    element.onpointermove = (event) => {
      const corner = element.getBoundingClientRect();
      show(event.clientX - corner.left, event.clientY - corner.top);
    };
    element.onkeydown = (event) => {
      const move = { Left: [-1, 0], Right: [1, 0], Up: [0, -1], Down: [0, 1] }[event.key.slice(5)];
      if (!move) return;
      event.preventDefault();
      show(at[0] + (move[0] * box.width) / 50, at[1] + (move[1] * box.height) / 50);
    };
    element.onpointerleave = element.onblur = hide;
  }
}

const bounded = (pixel) => Math.min(FAR, Math.max(-FAR, pixel)).toFixed(1);
const within = (value, start, length) => Math.min(start + length, Math.max(start, value));

export const swatch = (colour) => colour && h("i.swatch", { style: `background:${colour}` });

const tipRow = ([label, value, colour]) =>
  h("div", null, h("span", null, swatch(colour), label), h("b", null, value));
