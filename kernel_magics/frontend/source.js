// The model's text, in which any span can be lit. A long text is shown a window at a time.

import { button, h, mark, put, reveal } from "./dom.js";

const STEP_BACK = 4000; // Characters.

/** `onpoint` and `onpick` get `{line: [start, end], offset}`, or null when the pointer leaves. */
export function sourcePane(channel, { onpoint = () => {}, onpick = () => {}, ondraw }) {
  let [excerpt, tokens, lit, cursor] = [null, [], [], -1];
  const element = h("div.scroll.code.source", { tabindex: 0, "aria-label": "Source" });
  const holds = (offset) => excerpt && excerpt.start <= offset && offset < excerpt.end;

  const load = channel.latest(async (offset, then) => {
    if (!holds(offset)) {
      excerpt = await channel.ask("source", { offset });
      draw();
    }
    then?.();
  });

  function draw() {
    const { start, end, length, lines } = excerpt;
    tokens = [];
    const rows = lines.map(([number, pieces]) => {
      const spans = pieces.map(([kind, at, text]) => {
        const token = h(`span.t-${kind}`, null, text);
        token.span = [at, at + [...text].length];
        tokens.push(token);
        return token;
      });
      const row = h("div.line", { "data-line": number }, h("span.text", null, spans));
      row.span = spans.length ? [spans[0].span[0], spans.at(-1).span[1]] : [0, 0];
      return row;
    });
    const earlier = start > 0 && button("Earlier text", () => load(Math.max(0, start - STEP_BACK)));
    put(element, earlier, rows, end < length && button("Later text", () => load(end)));
    [element.scrollTop, cursor] = [0, -1];
    ondraw?.();
  }

  const rows = () => [...element.querySelectorAll(".dsl-line")];
  const place = (row, offset) => row && { line: row.span, offset };
  const pointed = ({ target }) => {
    const row = target.closest(".dsl-line");
    return place(row, target === row ? undefined : target.span?.[0]);
  };
  element.onpointerover = (event) => onpoint(pointed(event));
  element.onpointerleave = element.onblur = () => onpoint(null);
  element.onclick = (event) => pointed(event) && onpick(pointed(event));
  element.onkeydown = (event) => {
    const [step, all] = [{ ArrowDown: 1, ArrowUp: -1 }[event.key], rows()];
    if (event.target !== element || !all.length) return;
    if (event.key === "Enter" && all[cursor]) onpick(place(all[cursor]));
    if (!step) return;
    event.preventDefault();
    cursor = Math.min(all.length - 1, Math.max(0, cursor + step));
    all.forEach((row, at) => mark(row, "cursor", at === cursor));
    reveal(element, all[cursor]);
    onpoint(place(all[cursor]));
  };

  function light(span) {
    for (const token of lit) mark(token, "lit", false);
    lit = span ? tokens.filter((token) => overlap(token.span, span)) : [];
    for (const token of lit) mark(token, "lit", true);
  }

  let wanted = null;
  return {
    element,
    rows,
    load,
    light: (span) => light((wanted = span)),
    /** Light a span, and fetch it and scroll to it if need be. */
    show(span) {
      wanted = span;
      if (!span) return light(null);
      load(span[0], () => {
        light(wanted);
        if (lit.length) reveal(element, lit[0]);
      });
    },
  };
}

export const overlap = (one, other) => one[0] < other[1] && other[0] < one[1];
export const contains = (span, offset) => span[0] <= offset && offset < span[1];
