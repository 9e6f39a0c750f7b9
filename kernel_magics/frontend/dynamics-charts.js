// A phase portrait and a bifurcation diagram, from the data of `diffsl_lab/plots/geometry.py`.

import { Axes } from "./axes.js";
import { figure, key, nthColour } from "./charts.js";
import { empty, h, svg } from "./dom.js";
import { number, shortened } from "./format.js";

const [PATH, SEPARATRIX, CYCLE] = [0, 4, 2].map(nthColour);
const NULLCLINES = [1, 2].map(nthColour);
const LANDMARKS = {
  fold: ["fold", nthColour(1)],
  hopf: ["Hopf point", nthColour(3)],
  branch: ["branch point", nthColour(4)],
};
const NEAR = 12; // Pixels.

/** The path of an arrowhead at a pixel, which points along (dx, dy). */
function head(x, y, dx, dy, size) {
  const [a, b] = [dx, dy].map((each) => (size * each) / Math.hypot(dx, dy));
  const corners = [x - a - b / 2, y - b + a / 2, x, y, x - a + b / 2, y - b - a / 2];
  return Number.isFinite(a + b) ? `M${corners.map((each) => each.toFixed(1)).join(" ")}` : "";
}

function drawField(axes, [xs, ys, dxs, dys]) {
  const arrows = Array.from(xs, (_, k) => {
    const [x, y] = [axes.x(xs[k]), axes.y(ys[k])];
    const [dx, dy] = [axes.x(xs[k] + dxs[k]) - x, axes.y(ys[k] + dys[k]) - y];
    const [a, b] = [dx, dy].map((each) => (5 * each) / Math.hypot(dx, dy));
    return `M${x - a} ${y - b}L${x + a} ${y + b}${head(x + a, y + b, dx, dy, 3.5)}`;
  });
  axes.inside.append(svg("path.field", { d: arrows.join("") }));
}

/** Draw a path, with an arrowhead once it has gone `after` pixels within the chart. */
function drawFlow(axes, [xs, ys], stroke, kind, after) {
  axes.line(xs, ys, stroke, `curve.${kind}`);
  const { left, top, width, height } = axes.box;
  for (let [k, gone] = [1, 0]; k < xs.length; k++) {
    const [x, y] = [axes.x(xs[k]), axes.y(ys[k])];
    const [dx, dy] = [x - axes.x(xs[k - 1]), y - axes.y(ys[k - 1])];
    const isIn = x > left && x < left + width && y > top && y < top + height;
    if (isIn && (gone += Math.hypot(dx, dy) || 0) > after) {
      const d = `${head(x, y, dx, dy, 7)}z`;
      return axes.inside.append(svg("path", { d, style: `fill:${stroke}` }));
    }
  }
}

/** Filled if stable, half filled if a saddle, grey if the eigenvalues cannot say; else open. */
function spot(axes, { x, y, kind, stable, description }) {
  const [cx, cy] = [axes.x(x), axes.y(y)];
  const isNeutral = kind === "centre" || kind === "degenerate";
  return svg(
    "g.equilibrium",
    { "data-description": description },
    svg(`circle.${isNeutral ? "neutral" : stable ? "filled" : ""}`, { cx, cy, r: 5 }),
    kind === "saddle" && svg("path.filled", { d: `M${cx} ${cy - 5}a5 5 0 0 0 0 10z` }),
  );
}

function closest(axes, points, px, py) {
  const gap = ({ x, y }) => Math.hypot(axes.x(x) - px, axes.y(y) - py);
  return points.filter((each) => gap(each) < NEAR).sort((a, b) => gap(a) - gap(b))[0];
}

const ring = (axes, x, y) => svg("circle.ring", { cx: axes.x(x), cy: axes.y(y), r: 9 });
const rateName = (name) => (name.length > 1 ? `d(${shortened(name, 16)})/dt` : `d${name}/dt`);
const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");

/** `paths` are the trajectories that were clicked, and `start([x, y])` asks for another. */
export function portraitChart(portrait, paths, size, start) {
  if (portrait.reason) return empty(sentence(portrait.reason));
  const { names, limits, equilibria } = portrait;
  const isLine = !portrait.duration;
  const axes = new Axes({
    ...size,
    x: { domain: limits[0], label: shortened(names[0], 8), spacing: 60 },
    y: { domain: limits[1], margin: 0 },
    description: `the flow of ${names[1]} against ${names[0]}`,
    grid: isLine,
  });
  drawField(axes, portrait.arrows);
  portrait.nullclines.forEach((path, k) => axes.line(...path, NULLCLINES[k], "curve"));
  for (const path of portrait.incoming) drawFlow(axes, path, SEPARATRIX, "separatrix", 60);
  for (const path of portrait.outgoing) drawFlow(axes, path, SEPARATRIX, "separatrix.unstable", 40);
  for (const path of [...portrait.trajectories, ...paths]) {
    drawFlow(axes, path, PATH, "trajectory", 30);
    axes.inside.append(axes.dot(path[0][0], path[1][0], PATH) ?? "");
  }
  axes.pointer.before(...equilibria.map((each) => spot(axes, each)));

  let pointed = null;
  axes.follow((px, py) => {
    const near = closest(axes, equilibria, px, py);
    pointed = [axes.x.invert(px), axes.y.invert(py)];
    const place = near ? [near.x, near.y] : pointed;
    const rows = names.map((name, k) => [shortened(name, 20), number(place[k], near ? 6 : 3)]);
    if (!near) return { marks: svg("circle.ring", { cx: px, cy: py, r: 2 }), rows };
    const eigenvalues = near.eigenvalues.replaceAll(/(?<!e)-/g, "−").split(", ");
    return {
      marks: ring(axes, near.x, near.y),
      rows: [[near.description, ""], ...rows, ...eigenvalues.map((each) => ["λ", each])],
    };
  });
  axes.element.ariaLabel = "Phase portrait";
  if (!isLine) {
    axes.element.onclick = (event) => {
      axes.element.onpointermove(event); // A finger taps without having moved there.
      start(pointed);
    };
    axes.element.addEventListener(
      "keydown",
      ({ key }) => key === "Enter" && pointed && start(pointed),
    );
  }
  const nullclines = names.map((name, k) => key(`${rateName(name)} = 0`, NULLCLINES[k]));
  const hint = isLine ? "" : "Click to start a trajectory. ";
  return figure(
    isLine ? key(names[1], NULLCLINES[0]) : [key(names[1]), nullclines],
    axes.element,
    h("p.caption", null, `${hint}Filled points are stable, open ones unstable. `, portrait.caption),
  );
}

/** The heights at which a curve passes `value`. */
function passes(xs, ys, value) {
  const found = [];
  for (let k = 1; k < xs.length; k++) {
    const share = (value - xs[k - 1]) / (xs[k] - xs[k - 1]);
    if (share >= 0 && share <= 1) found.push(ys[k - 1] + share * (ys[k] - ys[k - 1]));
  }
  return found;
}

/** `value` is where the input's slider stands. */
export function diagramChart(diagram, value, size) {
  if (diagram.reason) return empty(sentence(diagram.reason));
  const { input, name, pieces, bands, landmarks } = diagram;
  const axes = new Axes({
    ...size,
    x: {
      domain: diagram.span,
      log: diagram.is_logarithmic,
      label: shortened(input, 8),
      spacing: 60,
    },
    y: { domain: diagram.heights },
    description: `the equilibria of ${name} along ${input}`,
  });
  for (const { x, low, high } of bands) {
    const outline = axes.trace([...x, ...[...x].reverse()], [...low, ...[...high].reverse()]);
    axes.inside.append(svg("path.band", { d: `${outline}z`, style: `fill:${CYCLE}` }));
    for (const side of [low, high]) axes.line(x, side, CYCLE, "curve.envelope");
  }
  for (const { x, y, stable } of pieces) axes.line(x, y, PATH, stable ? "curve" : "curve.unstable");
  for (const { kind, x, y } of landmarks) {
    const dot = axes.dot(x, y, LANDMARKS[kind][1]);
    dot?.setAttribute("r", 5);
    axes.inside.append(dot ?? "");
  }
  const crossed = (at) =>
    pieces.flatMap(({ x, y, stable }) => passes(x, y, at).map((y) => ({ x: at, y, stable })));
  const spots = crossed(value).filter(({ y }) => axes.dot(value, y));
  axes.inside.append(
    svg(
      "g.marker",
      null,
      axes.upright(value, "now"),
      spots.map((each) => spot(axes, each)),
    ),
  );

  axes.follow((px, py) => {
    const near = closest(axes, landmarks, px, py);
    const at = near?.x ?? axes.x.invert(px);
    const place = [shortened(input, 20), number(at, near ? 7 : 4)];
    if (near) {
      const rows = [[LANDMARKS[near.kind][0], ""], place, [shortened(name, 20), number(near.y, 6)]];
      if (near.period) rows.push(["period", number(near.period)]);
      return { marks: ring(axes, near.x, near.y), rows };
    }
    const rests = crossed(at).map(({ y, stable }) => [stable ? "stable" : "unstable", number(y)]);
    const swings = bands.flatMap(({ x, low, high }) =>
      passes(x, low, at).map((y) => [
        "oscillates",
        `${number(y, 3)} to ${number(passes(x, high, at)[0], 3)}`,
      ]),
    );
    return { marks: axes.upright(at, "cursor"), rows: [place, ...rests, ...swings] };
  });
  axes.element.ariaLabel = "Bifurcation diagram";
  const kinds = [...new Set(landmarks.map(({ kind }) => kind))];
  const legend = [key(name), kinds.map((kind) => key(...LANDMARKS[kind]))];
  const shading = bands.length ? ", shaded an oscillation" : "";
  const meaning = `Solid is stable, dashed unstable${shading}. `;
  return figure(
    legend,
    axes.element,
    h("p.caption", null, meaning, diagram.notes.map(sentence).join(" ")),
  );
}
