// The Equations tab.

import { button, empty, h, heading, mark, put } from "./dom.js";

/** The kernel writes this markup itself, and escapes what it takes from the model's text. */
function math(markup) {
  const holder = document.createElement("span");
  holder.innerHTML = `<math displaystyle="true">${markup}</math>`;
  const shortened = [...holder.querySelectorAll("[data-name]")];
  if (shortened.length) holder.title = shortened.map((each) => each.dataset.name).join("\n");
  return holder;
}

export function equationsTab({ channel }) {
  const [sections, more] = [h("div.sections"), h("div.more")];
  let [title, table, shown] = [null, null, 0];

  function show({ section, left, right, note, remark }) {
    if (section !== title) {
      [title, table] = [section, h("div.equations")];
      sections.append(h("section", { "data-section": section }, heading(section), table));
    }
    // Exported models have names so long that they need smaller type.
    if (/[a-z]{20}/i.test(left)) mark(table, "wordy", true);
    const isAside = note === "where";
    const notes = [!isAside && note, remark].filter(Boolean).map((text) => h("small", null, text));
    table.append(
      h("div.left", null, isAside && h("small", null, note), math(left)),
      h("div.right", null, right.map(math), notes),
    );
  }

  /** Show the rows from `start` on, up to `wanted` at least. */
  const load = channel.latest(async (start, wanted) => {
    let [found, next] = [[], start];
    do {
      const page = await channel.ask("equations", { start: next });
      found.push(...page.rows);
      next = page.next;
    } while (next !== null && next < wanted);
    if (start === 0) {
      put(sections);
      title = null;
    }
    found.forEach(show);
    shown = start + found.length;
    const onward = () => {
      put(more);
      element.focus({ preventScroll: true });
      load(next, 0);
    };
    put(
      more,
      next !== null && button("Show more", onward),
      !title && empty("Nothing is defined yet."),
    );
  });
  const element = h("div.scroll.paper", { tabindex: 0 }, sections, more);
  // The inputs may have moved since the tab was last open.
  return { element, refresh: () => load(0, shown) };
}
