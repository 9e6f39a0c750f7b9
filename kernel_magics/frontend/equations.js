// The Equations tab.

import { button, empty, h, heading, mark, put } from "./dom.js";

/** The kernel writes this markup itself, and escapes what it takes from the model's text. */
function math(markup) {
  const holder = document.createElement("span");
  holder.innerHTML = `<math displaystyle="true">${markup}</math>`;
  return holder.firstChild;
}

export function equationsTab({ channel }) {
  const [sections, more] = [h("div.sections"), h("div.more")];
  let [title, table] = [null, null];
  const load = channel.latest(async (start) => {
    const { rows, next } = await channel.ask("equations", { start });
    for (const { section, left, right, note } of rows) {
      if (section !== title) {
        [title, table] = [section, h("div.equations")];
        sections.append(h("section", { "data-section": section }, heading(section), table));
      }
      // Exported models have names so long that they need smaller type.
      if (/[a-z]{20}/i.test(left)) mark(table, "wordy", true);
      const isAside = note === "where";
      table.append(
        h("div.left", null, isAside && h("small", null, note), math(left)),
        h("div.right", null, right.map(math), !isAside && note && h("small", null, note)),
      );
    }
    const onward = () => (put(more), element.focus({ preventScroll: true }), load(next));
    put(
      more,
      next !== null && button("Show more", onward),
      !title && empty("Nothing is defined yet."),
    );
  });
  const element = h("div.scroll.paper", { tabindex: 0 }, sections, more);
  load(0);
  return { element };
}
