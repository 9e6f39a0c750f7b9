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

const DECIMAL = /^[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?$/i;

/** Return the number or fraction that was typed, or throw an error that says what to write. */
export function typed(text) {
  const parts = text
    .replaceAll("−", "-")
    .split("/")
    .map((part) => part.trim());
  if (text.includes(",")) throw new Error("Use a point for decimals, as in 0.05, and no commas.");
  if (parts.length > 2 || !parts.every((part) => DECIMAL.test(part))) {
    throw new Error("Type a number, such as 0.05, 2e-3 or 1/7.");
  }
  const value = Number(parts[0]) / Number(parts[1] ?? 1);
  if (!Number.isFinite(value)) throw new Error("That is not a finite number.");
  return value;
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
