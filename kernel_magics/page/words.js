// Which of the sentences of `solver/report/sentences.py` a solve calls for. The choices are those
// of `explain.py` and `remarks.py`, but the page cannot point at an expression that is not finite.

const [MOST_NAMED, MOST_OF_A_KIND] = [3, 5];

/** As Python's format `.{digits}g`. */
function general(value, digits) {
  if (!isFinite(value)) return isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf";
  const [mantissa, exponent] = value.toExponential(digits - 1).split("e");
  if (exponent >= -4 && exponent < digits) return String(Number(value.toPrecision(digits)));
  return `${Number(mantissa)}e${exponent[0]}${exponent.slice(1).padStart(2, "0")}`;
}

const say = (scene, sentence, facts = {}) =>
  scene.sentences[sentence].replace(/\{(\w+)(?::\.(\d+)g)?\}/g, (_, name, digits) =>
    digits ? general(facts[name], Number(digits)) : (facts[name] ?? ""),
  );

const each = (count, make) => Array.from({ length: count }, (_, at) => make(at));
const where = (values, holds) => values.flatMap((value, at) => (holds(value) ? [at] : []));
const argmax = (values) =>
  values.reduce((best, value, at) => (value > values[best] ? at : best), 0);
const size = (value) => (isNaN(value) ? Infinity : Math.abs(value));

function names(scene, positions) {
  const named = positions.slice(0, MOST_NAMED).map((at) => `\`${scene.stateNames[at]}\``);
  const count = positions.length - MOST_NAMED;
  return count > 0 ? say(scene, "and_more", { names: named.join(", "), count }) : named.join(", ");
}

function worstStates(scene) {
  const { attempt, tolerances, sizes } = scene.run;
  const [error, weights] = [attempt.error, tolerances.weights];
  const weighted = (at) => size(error[at] * weights[at]);
  const errors = each(sizes.n, (i) =>
    Math.max(...each(sizes.columns, (column) => weighted(column * sizes.stride + i))),
  );
  const worst = each(sizes.n, Number).sort((a, b) => errors[b] - errors[a] || a - b);
  const large = worst.slice(0, MOST_NAMED).filter((at) => errors[at] >= 0.1 * errors[worst[0]]);
  return names(scene, large);
}

function coarseTime(scene) {
  const [{ t }, { t0 }] = [scene.run.clock, scene.run.request];
  const gap = Number.EPSILON * Math.abs(t);
  return Math.abs(t) <= 1e3 * Math.abs(t - t0) ? "" : say(scene, "coarse_time", { gap });
}

/** Return the state and its derivative. The history keeps four states side by side. */
function lastAccepted({ history: { rows, depth }, sizes }) {
  return [0, 1].map((order) =>
    each(sizes.n, (i) => rows[4 * ((i >> 2) * depth + order) + (i & 3)]),
  );
}

function runaway(scene, x, slope) {
  const { clock, request, tolerances, mass } = scene.run;
  const atol = tolerances.atol;
  const scale = (i) => Math.abs(x[i]) + atol[i] / Math.max(request.rtol, 1e-16);
  const growth = slope.map((rate, i) => Math.abs(rate * (clock.t - request.t0)) / scale(i) || 0);
  let at = argmax(x.map(size));
  if (!(growth[at] > 1e6) && size(x[at]) < 1e100) at = argmax(growth);
  if (!(growth[at] > 1e6) && size(x[at]) < 1e100) return null;
  const facts = { names: names(scene, [at]), value: x[at], rate: slope[at] };
  if (size(x[at]) >= 1e8) {
    const reached = say(scene, size(x[at]) < 1e300 ? "has_reached" : "overflows", facts);
    return ["blow_up", { ...facts, size: reached }];
  }
  const hint = mass.singular && mass.rank.movable[at] ? "singular_constraint" : "vanishing";
  return ["singularity", { ...facts, hint: say(scene, hint) }];
}

function collapsed(scene) {
  const { attempt, fault, request, mass } = scene.run;
  const setback = scene.setbacks[attempt.setback];
  const [x, slope] = lastAccepted(scene.run);
  const found = runaway(scene, x, slope);
  if (found) return found;
  const { t, h, direction } = scene.run.clock;
  const ahead = direction * Math.max(4 * h, 16 * Number.EPSILON * Math.abs(t));
  const further = x.map((value, i) => value + ahead * slope[i]);
  const isSound = scene.rhs(t, x).every(isFinite) && scene.rhs(t + ahead, further).every(isFinite);
  if (setback === "nonfinite" && fault.column && isSound) return ["nonfinite_sensitivity"];
  if (setback === "nonfinite" || (setback === "singular" && !isSound)) return ["out_of_domain"];
  if (setback === "singular") return ["singular_newton"];
  if (request.rtol < 1e-13) return ["too_tight"];
  const constraints = mass.singular ? say(scene, "lost_constraint") : "";
  return ["collapsed", { names: worstStates(scene), constraints }];
}

/** Return the sentence, and the facts that it needs besides those that `explain` always gives. */
function cause(scene, status, culprit) {
  const { fault, sizes, mass, counts, stepper, sliding } = scene.run;
  const blamed = () => [...fault.values.subarray(0, sizes.n)];
  if (status === "collapsed") return collapsed(scene);
  if (status === "singular") {
    const rates = scene.rhs(scene.run.clock.t, scene.run.consistency.guess.subarray(0, sizes.n));
    return [rates.every(isFinite) ? status : "bad_guess"];
  }
  if (/^nonfinite_(state|rate|reset)$/.test(status)) {
    const positions = where(blamed(), (value) => !isFinite(value));
    return [status, { names: names(scene, positions) }];
  }
  if (status === "mass_offset")
    return [status, { row: blamed().findIndex((value) => value !== 0) }];
  if (status === "inconsistent") {
    const rows = mass.mover.b_row;
    const row = argmax(blamed().map((value, at) => (rows[at] >= 0 ? -1 : size(value))));
    return [status, { row, number: row + 1, names: names(scene, [row]) }];
  }
  if (status !== "too_many_steps") return [status];
  const flips =
    sizes.surfaces && sliding.throws.culprit >= 0 && 100 * counts.restarts > counts.steps;
  const facts = {
    names: worstStates(scene),
    events: scene.events.length ? say(scene, "events", { count: scene.events.length }) : "",
    use_bdf: stepper.is_implicit ? "" : say(scene, "use_bdf"),
    last_flip: flips ? say(scene, "last_flip", { culprit }) : "",
  };
  return [status, facts];
}

export function explain(scene, status) {
  const { clock, request, fault, sliding } = scene.run;
  const [index, { t, h }] = [scene.events.at(-1)?.[1], clock];
  if (status === "bad_mode" || status === "needs_mode_check") {
    return say(scene, "failure", { t, cause: scene.modeErrors[(index ?? -1) + 1] });
  }
  const culprit = scene.surfaces[Math.max(sliding.throws.culprit, 0)];
  const [sentence, particular] = cause(scene, status, culprit);
  const facts = {
    ...{ index, h, culprit, count: sliding.count, method: scene.method },
    ...{ rtol: request.rtol, max_steps: request.max_steps, coarse_time: coarseTime(scene) },
    input: fault.column && `\`${scene.inputNames[request.varied[fault.column - 1]]}\``,
    ...particular,
  };
  return say(scene, "failure", { t, cause: say(scene, sentence, facts) });
}

export function remarks(scene) {
  const { notes, sizes, request } = scene.run;
  if (!notes.noteworthy) return [];
  const limited = (list) => {
    const count = list.length - MOST_OF_A_KIND;
    return count > 0 ? [...list.slice(0, -count), say(scene, "likewise", { count })] : list;
  };
  const atStart = where([...notes.zero_at_start.subarray(0, sizes.stops)], Boolean).map((index) =>
    say(scene, "at_start", { index, value: scene.directed[index] ? "true" : "zero" }),
  );
  const together = scene.events
    .filter((event) => event[2] >= 0)
    .map(([t, index, other]) => say(scene, "together", { t, index, other }));
  const facts = { index: notes.carried, names: names(scene, [notes.lifted]), method: scene.method };
  const timed = Object.keys(scene.sentences)
    .filter((name) => name.endsWith("_at") && !isNaN(notes[name]))
    .map((name) => say(scene, name, { ...facts, t: notes[name] }));
  const isUnresolved = notes.peak > 0 && notes.peak < scene.unresolved && request.rtol < 0.01;
  const unresolved = isUnresolved ? [say(scene, "unresolved")] : [];
  return [...limited(atStart), ...limited(together), ...timed, ...unresolved];
}
