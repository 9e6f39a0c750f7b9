// What makes a chart readable: `plots/choices.py` has the same, and says why. `values` is a list of
// rows over time, which may hold NaN or infinity.

export const MOST_CURVES = 8;
const [LEAST_VISIBLE, FLAT, EARLY, MOST_ROWS_JUDGED] = [0.05, 1e-9, 0.01, 500];

export const range = (count) => Array.from({ length: count }, (_, at) => at);
export const pick = (values, kept) => Float64Array.from(kept, (at) => values[at]);
export const union = (...lists) => [...new Set(lists.flat())].sort((a, b) => a - b);
export const spaced = (first, last, count) =>
  range(count).map((k) => (k === count - 1 ? last : first + k * ((last - first) / (count - 1))));

export function limits(row) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of row) {
    if (value < low && value > -Infinity) low = value;
    if (value > high && value < Infinity) high = value;
  }
  return low <= high ? [low, high] : [0, 0];
}

const largest = (row) => Math.max(...limits(row).map(Math.abs));
export const magnitude = (values) => values.reduce((m, row) => Math.max(m, largest(row)), 0) || 1;

export function shareAxes(curves, logValues) {
  const ends = curves.map(limits);
  const moves = ends.map(([low, high]) =>
    high - low > FLAT * Math.max(-low, high) ? high - low : Infinity,
  );
  const fits = (joined) => {
    const [low, high] = limits(joined.flatMap((k) => ends[k]));
    const least = Math.min(...joined.map((k) => moves[k]));
    return joined.length <= MOST_CURVES && (logValues || least >= LEAST_VISIBLE * (high - low));
  };
  const groups = [];
  for (const curve of range(curves.length)) {
    const group = groups.find((each) => fits([...each, curve]));
    if (group) group.push(curve);
    else groups.push([curve]);
  }
  return groups;
}

function shareTravelled(values) {
  const stride = 1 + Math.floor(values.length / MOST_ROWS_JUDGED);
  return values.flatMap((row, at) => {
    if (at % stride) return [];
    let sum = 0;
    const path = row.map((value, k) => {
      const step = Math.abs(value - row[k - 1]);
      return (sum += isFinite(step) ? step : 0);
    });
    return sum > FLAT * largest(row) ? [path.map((part) => part / sum)] : [];
  });
}

function wantsLogTime(t, values) {
  const [positive, end] = [t.filter((time) => time > 0), t.at(-1)];
  if (positive.length < 4 || t[0] < 0 || t[0] > EARLY * end || end < 100 * positive[0])
    return false;
  const first = positive[1] / positive[0];
  const isAlike = (time, k) =>
    !k || Math.abs(time / positive[k - 1] - first) <= 1e-8 + 1e-3 * first;
  if (positive.every(isAlike)) return true;
  const [travelled, early] = [shareTravelled(values), t.findLastIndex((x) => x <= EARLY * end)];
  return travelled.reduce((sum, path) => sum + path[early], 0) > 0.5 * travelled.length;
}

function logTimeStart(t, values) {
  const [positive, travelled] = [t.filter((time) => time > 0), shareTravelled(values)];
  if (!positive.length) return 1;
  if (!travelled.length || t.at(-1) < t[0]) return limits(positive)[0];
  return Math.max(positive[0], t.find((_, k) => travelled.some((path) => path[k] > EARLY)) / 10);
}

/** Return where a logarithmic time axis starts, or null for a linear one. */
export function timeAxis(t, values, logarithmic) {
  const isLog = t.some((time) => time > 0) && (logarithmic ?? wantsLogTime(t, values));
  return isLog ? logTimeStart(t, values) : null;
}

export function thin(values, most) {
  const count = values[0].length;
  const [width, peaks] = [Math.ceil((count * 2 * values.length) / most), [0, count - 1]];
  for (const row of values) {
    for (let start = 0; start < count; start += width) {
      let [low, high] = [start, start];
      for (let at = start; at < Math.min(start + width, count); at++) {
        if ((row[at] || 0) < (row[low] || 0)) low = at;
        if ((row[at] || 0) > (row[high] || 0)) high = at;
      }
      peaks.push(low, high);
    }
  }
  return union(peaks);
}

/** Return the positions of the distinct times on the axis, and of at most `most` of those. */
export function mapColumns(t, logStart, most) {
  const first = range(t.length)
    .sort((a, b) => t[a] - t[b])
    .filter((at, k, order) => t[at] !== t[order[k - 1]] && t[at] >= (logStart ?? -Infinity));
  if (first.length <= most) return [first, first];
  const scaled = first.map((at) => (logStart === null ? t[at] : Math.log(t[at])));
  let k = 0;
  const nearest = spaced(scaled[0], scaled.at(-1), most).map((time) => {
    while (scaled[k] < time && k < first.length - 1) k++;
    return first[k];
  });
  return [first, [...new Set(nearest)]];
}

export function mapRows(values, most) {
  const width = Math.ceil(values.length / most);
  const larger = (a, b) => a.map((value, k) => (Math.abs(b[k]) > Math.abs(value) ? b[k] : value));
  const rows = range(Math.ceil(values.length / width)).map((row) =>
    values.slice(row * width, (row + 1) * width).reduce(larger),
  );
  return [rows, width];
}

/** `valuesOf(one, by)` gives the rows of a series, or their derivatives by an input. */
export function influence(t, logStart, series, valuesOf, sizes) {
  const axis = logStart === null ? t : t.map((time) => Math.log(Math.max(time, logStart)));
  const step = (k) => Math.abs(axis[k + 1] - axis[k]) || 0;
  let weights = axis.map((_, k) => step(k - 1) + step(k));
  if (!weights.some(Boolean)) weights = weights.fill(1);
  const total = series.length * weights.reduce((sum, weight) => sum + weight);
  const scales = series.map((one) => magnitude(valuesOf(one)));
  return sizes.map((size, by) => {
    let squares = 0;
    series.forEach((one, at) => {
      for (const row of valuesOf(one, by)) {
        for (let k = 0; k < row.length; k++) {
          const relative = row[k] * (size / scales[at]);
          if (isFinite(relative)) squares += (relative ** 2 * weights[k]) / one.size;
        }
      }
    });
    return Math.sqrt(squares / total);
  });
}
