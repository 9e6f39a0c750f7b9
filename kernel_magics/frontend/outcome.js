// How a solve went, in words.

import { h, put } from "./dom.js";
import { counted, duration, number } from "./format.js";

export function outcome(variable) {
  const [alert, notes, figures] = [h("div", { role: "alert" }), h("div"), h("span")];
  const hint = variable && h("code", { title: "The inputs, from Python" }, `${variable}.params`);
  const show = (frame) => {
    const { failure, reached, span, events } = frame;
    put(alert, failure && h("pre.notice.error", null, failure));
    put(
      notes,
      frame.notes.map((note) => h("p.notice", null, note)),
    );
    const stopped = !failure && events.length > 0 && reached !== span[1];
    const parts = [
      `${counted(frame.steps, "step")} in ${duration(frame.seconds)}`,
      stopped && `stopped by an event at t = ${number(reached, 6)}`,
      frame.timeNote,
    ];
    put(figures, parts.filter(Boolean).join(" · "));
  };
  return { element: h("div", null, alert, notes, h("div.status", null, figures, hint)), show };
}
