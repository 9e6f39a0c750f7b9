// The Dynamics tab on a page. The portrait that was saved is Python's. Any other is drawn here,
// more simply than `dynamics/portrait.py` does, and its caption says what it lacks.

import { plain } from "../frontend/format.js";
import { limits, range, spaced } from "./choices.js";

const [ARROWS, GRID, STEPS] = [19, 81, 2500];
const NO_DIAGRAM = "A bifurcation diagram needs Python: open the model in a notebook.";
const NO_FIELD = "With a mass matrix, this page has the rest of the portrait only as it was saved.";
const HELD = "Arrows and nullclines hold the other states at their start. Equilibria are left out.";

const pathOf = (points) => [0, 1].map((axis) => Float64Array.from(points, (point) => point[axis]));
const within = (point, frame) => point.every((x, k) => frame[k][0] <= x && x <= frame[k][1]);

/** The grid has one more corner in each row than it has cells. */
function cornersOf(corners, cell) {
  const first = cell + Math.floor(cell / (GRID - 1));
  return [0, 1, GRID + 1, GRID].map((step) => corners[first + step]);
}

/** Return, for each cell of the grid in which a rate changes sign, where it does on the edges. */
function crossings(corners, axis) {
  const found = new Map();
  for (const cell of range((GRID - 1) ** 2)) {
    const ring = cornersOf(corners, cell);
    const points = ring.flatMap((a, k) => {
      const b = ring[(k + 1) % 4];
      const [p, q] = [a.rate[axis], b.rate[axis]];
      if (p > 0 === q > 0 || !isFinite(p - q)) return [];
      return [a.place.map((x, i) => x + (p / (p - q)) * (b.place[i] - x))];
    });
    if (points.length > 1) found.set(cell, points);
  }
  return found;
}

/** Newton's method, with differences for the Jacobian. */
function equilibrium(rate, guess, widths) {
  for (let [place, count] = [guess, 0]; count < 30; count++) {
    const [[a, c], [b, d]] = widths.map((width, k) => {
      const moved = (sign) => rate(place.map((x, i) => (i === k ? x + sign * 1e-6 * width : x)));
      const [above, below] = [moved(1), moved(-1)];
      return above.map((value, i) => (value - below[i]) / (2e-6 * width));
    });
    const [[f, g], trace, determinant] = [rate(place), a + d, a * d - b * c];
    const step = [(d * f - b * g) / determinant, (a * g - c * f) / determinant];
    place = place.map((x, k) => x - step[k]);
    if (step.every((x, k) => Math.abs(x) < 1e-10 * widths[k])) {
      return { place, trace, determinant, matrix: [a, b, c, d] };
    }
  }
  return null;
}

function spot({ place: [x, y], trace, determinant }) {
  const [middle, square] = [trace / 2, trace ** 2 / 4 - determinant];
  const root = Math.sqrt(Math.abs(square));
  const isCentre = square < 0 && Math.abs(middle) < 1e-7 * root;
  const kind = determinant < 0 ? "saddle" : isCentre ? "centre" : square < 0 ? "focus" : "node";
  const stable = determinant > 0 && trace < 0 && !isCentre;
  const isPlain = kind === "saddle" || isCentre;
  const eigenvalues =
    square < 0
      ? `${plain(isCentre ? 0 : middle)} ± ${plain(root)}i`
      : `${plain(middle + root)}, ${plain(middle - root)}`;
  const description = isPlain ? kind : `${stable ? "stable" : "unstable"} ${kind}`;
  return { x, y, kind, stable, description, eigenvalues };
}

export function dynamicsViews(session) {
  const { dynamics, code, t0, values } = session.saved;
  const axesOf = (names) => names.map((name) => code.stateNames.indexOf(name));

  function follow(names, start, duration, frame) {
    const [axes, u0] = [axesOf(names), code.stateNames.map(() => NaN)];
    start?.forEach((x, k) => (u0[axes[k]] = x));
    const asked = { params: session.values, u0, t_end: t0 + duration, isUnscheduled: true };
    const kind = code.solvers.find(({ varied, method }) => !varied && method === "bdf");
    const accuracy = { rtol: 1e-8, max_steps: STEPS * (u0.length > 2 ? 4 : 1) };
    const { t, column } = session.run(kind ?? session.kind(false), { ...asked, ...accuracy });
    const [[xs, ys], points] = [axes.map((at) => column(code.firstState + at)), []];
    const far = frame?.map(([low, high]) => [low - 20 * (high - low), high + 20 * (high - low)]);
    for (let k = 0; k < t.length; k++) {
      if (t[k] === t[k - 1]) points.push([NaN, NaN]);
      points.push([xs[k], ys[k]]);
      if (far && !within(points.at(-1), far)) break;
    }
    return pathOf(points);
  }

  function separatrices(names, { place, trace, determinant, matrix: [a, b, c, d] }, frame, span) {
    const widths = frame.map(([low, high]) => high - low);
    return [-1, 1].map((way) => {
      const rate = trace / 2 + way * Math.sqrt(trace ** 2 / 4 - determinant);
      const reach = (vector) => Math.max(...vector.map((x, k) => Math.abs(x) / widths[k]));
      const [one, other] = [[b, rate - a], [rate - d, c]]; // prettier-ignore
      const vector = reach(one) > reach(other) ? one : other;
      return [1, -1].map((sign) => {
        const start = place.map((x, k) => x + (sign * 1e-4 * vector[k]) / reach(vector));
        const path = follow(names, start, way * (span + 20 / Math.abs(rate)), frame);
        return way < 0 ? path.map((row) => row.reverse()) : path;
      });
    });
  }

  function flow(names, frame, duration) {
    const [axes, widths] = [axesOf(names), frame.map(([low, high]) => high - low)];
    const { start, rates } = session.engine(session.kind(false)).field(session.values);
    const rate = (place) => {
      axes.forEach((at, k) => (start[at] = place[k]));
      const all = rates(start);
      return axes.map((at) => all[at]);
    };
    const grid = (shares) =>
      shares
        .flatMap((y) => shares.map((x) => [x, y].map((at, k) => frame[k][0] + at * widths[k])))
        .map((place) => ({ place, rate: rate(place) }));
    const arrows = grid(range(ARROWS).map((k) => (k + 0.5) / ARROWS)).flatMap((each) => {
      const speed = ARROWS * Math.hypot(...each.rate.map((x, k) => x / widths[k]));
      return speed > 0 && speed < Infinity
        ? [[...each.place, ...each.rate.map((x) => x / speed)]]
        : [];
    });
    // A little askew, so that a nullcline on an axis or a diagonal passes between corners.
    const corners = grid(spaced(-0.011, 1.013, GRID));
    const cells = [0, 1].map((axis) => crossings(corners, axis));
    // The sign also changes at a pole, where the rate is larger than at any corner.
    const nullclines = cells.map((found, axis) => {
      const segments = [...found].filter(([cell, points]) => {
        const near = cornersOf(corners, cell).map((corner) => Math.abs(corner.rate[axis]));
        return points.every((point) => Math.abs(rate(point)[axis]) < 0.5 * Math.max(...near));
      });
      return pathOf(
        segments.flatMap(([, [a, b, ...rest]]) => [a, b, [NaN, NaN], ...rest, [NaN, NaN]]),
      );
    });
    const roots = [];
    for (const [cell, [guess]] of start.length === 2 ? cells[0] : []) {
      const root = cells[1].has(cell) && equilibrium(rate, guess, widths);
      const isSame = ({ place }) =>
        place.every((x, k) => Math.abs(x - root.place[k]) < 1e-6 * widths[k]);
      if (root && within(root.place, frame) && !roots.some(isSame)) roots.push(root);
    }
    const saddles = roots.filter(({ determinant }) => determinant < 0 && !code.readsTime);
    const ways = saddles.map((saddle) => separatrices(names, saddle, frame, duration));
    return {
      arrows: range(4).map((k) => Float64Array.from(arrows, (arrow) => arrow[k])),
      nullclines,
      equilibria: roots.map(spot),
      incoming: ways.flatMap(([incoming]) => incoming),
      outgoing: ways.flatMap(([, outgoing]) => outgoing),
      caption: start.length === 2 ? dynamics.portrait.caption : HELD,
    };
  }

  function portrait({ names, limits: asked }) {
    const saved = dynamics.portrait;
    const isSame = (one, other) => String(one) === String(other);
    const frame = asked ?? (isSame(names, saved.names) ? saved.limits : null);
    const isAsSaved = isSame([names, frame, session.values], [saved.names, saved.limits, values]);
    if (isAsSaved) return saved;
    const { duration } = saved;
    const own = follow(names, null, duration, frame);
    const around = ([low, high]) =>
      [-1, 1].map((side, k) => [low, high][k] + (side * (high - low || Math.abs(low) || 1)) / 4);
    const shown = { names, limits: frame ?? own.map(limits).map(around), duration };
    const none = {
      arrows: [[], [], [], []],
      nullclines: [],
      equilibria: [],
      incoming: [],
      outgoing: [],
    };
    const field = code.hasMass
      ? { ...none, caption: NO_FIELD }
      : flow(names, shown.limits, duration);
    return { ...shown, ...field, trajectories: [own], values: [...session.values] };
  }

  return {
    dynamics: () => dynamics.choices,
    portrait,
    trajectory: ({ names, start, limits: frame, duration }) => ({
      path: follow(names, start, duration, frame),
    }),
    diagram: () => ({ reason: NO_DIAGRAM }),
  };
}
