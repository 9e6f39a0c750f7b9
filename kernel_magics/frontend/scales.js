// From values to pixels, with ticks at round numbers.

import { number, powerOfTen } from "./format.js";

export const MOST_DECADES = 16;
export const LARGEST = 1e300;

/** The least and greatest finite values of several arrays, or null if there are none. */
export function extent(arrays, positive = false) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) {
      if (!(Math.abs(value) < LARGEST) || (positive && value <= 0)) continue;
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  if (low > high) return null;
  return [positive ? Math.max(low, high / 10 ** MOST_DECADES) : low, high];
}

/** `margin` is the share of the domain to add at each end; `spacing` the pixels between ticks. */
export function scale(domain, [from, to], { log = false, margin = 0, spacing = 80, whole } = {}) {
  const [forth, back] = log ? [Math.log10, (x) => 10 ** x] : [(x) => x, (x) => x];
  let [low, high] = (domain ?? (log ? [1, 10] : [0, 1])).map(forth);
  const size = Math.max(Math.abs(low), Math.abs(high));
  const isFlat = high - low <= Math.max(1e-12 * size, 1e-300);
  const room = isFlat ? (log ? 1 : 0.1 * size || 1) : margin * (high - low);
  [low, high] = [low - room, high + room];
  const place = (value) => from + ((forth(value) - low) / (high - low)) * (to - from);
  const count = Math.max(2, Math.abs(to - from) / spacing);
  place.invert = (pixel) => back(low + ((pixel - from) / (to - from)) * (high - low));
  place.ticks =
    log && Math.floor(high) > Math.ceil(low)
      ? decadeTicks(low, high, count)
      : evenTicks(back(low), back(high), count, whole);
  return place;
}

function evenTicks(low, high, count, whole) {
  const rough = Math.max((high - low) / count, whole ? 1 : 0);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((each) => each * unit >= 0.75 * rough);
  const digits = Math.log10(Math.max(Math.abs(low), Math.abs(high)) / step) + 2;
  const ticks = [];
  for (let k = Math.ceil(low / step - 1e-9); k <= high / step + 1e-9 && ticks.length < 50; k++) {
    ticks.push([k * step, number(k * step + 0, Math.min(16, Math.max(2, Math.ceil(digits))))]);
  }
  return ticks;
}

function decadeTicks(low, high, count) {
  const step = Math.ceil((high - low) / (1.8 * count));
  const ticks = [];
  for (let power = Math.ceil(low / step - 1e-9) * step; power <= high + 1e-9; power += step) {
    ticks.push([10 ** power, powerOfTen(power + 0)]);
  }
  return ticks;
}

/** The position of the value nearest to `wanted`, in values that rise or fall. */
export function nearest(values, wanted) {
  const sign = values.at(-1) >= values[0] ? 1 : -1;
  let [low, high] = [0, values.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (sign * values[middle] < sign * wanted) low = middle;
    else high = middle;
  }
  return Math.abs(values[low] - wanted) <= Math.abs(values[high] - wanted) ? low : high;
}
