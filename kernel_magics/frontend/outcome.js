// How a solve went, and what its charts leave out, in words.

import { h, put } from "./dom.js";
import { counted, duration, number } from "./format.js";

const QUICK = 0.02; // Seconds. A solve that had to compile takes longer.

/** Lines of the model's text, such as `3 | F { x }`, with the carets beneath them. */
const EXCERPT = /((?:^ *\d* (?:\| .*|\|)$\n?|^ *--> .*$\n?)+)/m;

/** An excerpt keeps its columns: it is set in one width, and never wrapped. */
const notice = (kind, text) =>
  h(
    `div.notice.${kind}`,
    null,
    text.split(EXCERPT).map((part, at) => (at % 2 ? h("pre.excerpt", null, part) : part)),
  );

export function outcome(variable) {
  const [alert, notes, figures] = [h("div", { role: "alert" }), h("div"), h("span")];
  const omitted = h("p.caption.omitted");
  const hint = variable && h("code", { title: "The inputs, from Python" }, `${variable}.params`);
  /** `undrawn` holds sentences on what drawing the `frame` has left out. */
  const show = (frame, undrawn = []) => {
    const { failure, reached, span, events } = frame;
    if (alert.textContent !== (failure ?? "")) put(alert, failure && notice("error", failure));
    put(
      notes,
      frame.notes.map((note) => notice("", note)),
    );
    put(omitted, [...new Set([...undrawn, ...frame.omitted])].join(" "));
    const stopped = !failure && events.count > 0 && reached !== span[1];
    const caveat = frame.seconds > QUICK ? ", with any compiling" : "";
    const parts = [
      `${counted(frame.steps, "step")} in ${duration(frame.seconds)}${caveat}`,
      stopped && `stopped by an event at t = ${number(reached, 6)}`,
      frame.timeNote,
    ];
    put(figures, parts.filter(Boolean).join(" · "));
  };
  const status = h("div.status", null, figures, hint);
  return { element: h("div", null, omitted, alert, notes, status), show };
}
