// Numbers as people write them.

const SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹";

/** In a form that can be typed back in. */
export function plain(value, digits = 4) {
  if (!Number.isFinite(value)) return String(value ?? NaN);
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  const usual = size === 0 || (size >= 1e-3 && size < 1e5);
  return usual ? String(rounded) : rounded.toExponential().replace("e+", "e");
}

export const number = (value, digits) =>
  plain(value, digits).replaceAll("-", "−").replace("Infinity", "∞");
export const whole = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function powerOfTen(exponent) {
  if (exponent === 0 || exponent === 1) return String(10 ** exponent);
  const digits = [...String(Math.abs(exponent))].map((digit) => SUPERSCRIPTS[digit]);
  return `10${exponent < 0 ? "⁻" : ""}${digits.join("")}`;
}

export function duration(seconds) {
  if (seconds >= 1) return `${plain(seconds, 3)} s`;
  return `${plain(1e3 * seconds, seconds < 0.1 ? 2 : 3)} ms`;
}

export const shortened = (text, most) =>
  text.length <= most ? text : `${text.slice(0, most - 8)}…${text.slice(-7)}`;
