// The Layouts tab.

import { h, heading, keepingFocus, put, reveal, svg } from "./dom.js";
import { counted, number, whole } from "./format.js";
import { graph } from "./graph.js";
import { classTag } from "./tree.js";

const SPY_SIZE = 140;
const COLUMNS = ["tensor", "shape", "layout", "entries", "class", "memory"];
const LONG_LIST = 16;

function spy(title, pattern) {
  if (!pattern) return null;
  const { shape, entries, cells, extra } = pattern;
  const [down, across] = [cells.length, cells[0].length];
  const unit = Math.min(30, SPY_SIZE / Math.max(down, across));
  const [width, height] = [Math.max(12, unit * across), Math.max(12, unit * down)];
  const gap = unit >= 6 ? 1 / unit : 0;
  let d = "";
  cells.forEach((row, y) =>
    row.forEach(
      (on, x) =>
        on && (d += `M${x + gap} ${y + gap}h${1 - 2 * gap}v${1 - 2 * gap}h${2 * gap - 1}z`),
    ),
  );
  const viewBox = `0 0 ${across} ${down}`;
  const attributes = { width, height, viewBox, preserveAspectRatio: "none", role: "img" };
  const picture = svg(
    "svg.spy",
    { ...attributes, "aria-label": `pattern of ${title}` },
    svg("path", { d }),
  );
  const share = `${number((100 * entries) / (shape[0] * shape[1]), 3)}%`;
  const sums = extra > 0 && `, with ${counted(extra, "sum")} kept as an unknown`;
  const caption = h(
    "p.caption",
    null,
    shape.map(whole).join(" × "),
    h("br"),
    `${whole(entries)} ${entries === 1 ? "entry" : "entries"}, ${share}`,
    sums,
  );
  return h("div.pattern", null, h("div.title", { title }, title), picture, caption);
}

function details({ values, varies, name, memory, stored }) {
  const place = h(
    "p.memory",
    null,
    h("code", null, name),
    ` takes ${counted(stored, "double")}: ${memory}.`,
  );
  return [place, values && [heading(varies ? "Values at the start" : "Values"), valueGrid(values)]];
}

function valueGrid(rows) {
  const cell = (value) => h(value === 0 ? "span.zero" : "span", null, number(value, 5));
  const style =
    rows.length > 1 ? `grid-template-columns:repeat(${rows[0].length},max-content)` : null;
  return h(
    rows.length > 1 ? "div.values" : "div.values.flat",
    { style },
    rows.map((row) => [...row].map(cell)),
  );
}

export function layoutsTab({ channel }) {
  let selected = null;
  const [body, own, matrices] = [h("tbody"), h("div"), h("div.patterns")];
  const [numbers, feeds, count] = [h("div"), h("div"), h("span.caption")];
  const search = h("input.search", { type: "search", placeholder: "Find a tensor", hidden: "" });
  const head = h(
    "thead",
    null,
    h(
      "tr",
      null,
      COLUMNS.map((name) => h("th", null, name)),
    ),
  );
  const table = h("div.scroll.tensors", null, h("table", null, head, body));

  const describe = channel.latest(async (name) => {
    const tensor = await channel.ask("tensor", { name });
    const { nodes, whole: isWhole, hidden } = tensor.graph;
    put(own, spy(name, tensor.spy));
    put(numbers, details(tensor));
    const rest = hidden > 0 && h("small", null, `${whole(hidden)} more not shown`);
    const title = heading(isWhole ? "What feeds what" : "What it reads and feeds", rest);
    keepingFocus(feeds, () => put(feeds, title, h("div.graph", null, graph(nodes, name, choose))));
  });

  function choose(name) {
    selected = name;
    for (const row of body.rows) {
      const isChosen = row.dataset.name === name;
      row.ariaSelected = isChosen;
      row.tabIndex = isChosen ? 0 : -1;
      if (isChosen) reveal(table, row);
    }
    describe(name);
  }

  const list = channel.latest(async () => {
    const { rows, found, total } = await channel.ask("layouts", { search: search.value });
    const line = (row) => {
      const cells = [
        row.name,
        row.shape,
        row.kind,
        whole(row.entries),
        classTag(row.class),
        row.memory.split(", filled")[0],
      ];
      const attributes = { "data-name": row.name, onclick: () => choose(row.name) };
      return h(
        "tr",
        attributes,
        cells.map((cell) => h("td", { title: cell.length ? cell : null }, cell)),
      );
    };
    put(body, rows.map(line));
    search.hidden = total <= LONG_LIST;
    put(count, found > rows.length && `The first ${rows.length} of ${whole(found)}.`);
    const named = (wanted) => rows.find(({ name }) => name === wanted);
    const first =
      named(selected) ?? rows.find(({ kind }) => kind !== "dense") ?? named("F") ?? rows.at(-1);
    if (first) choose(first.name);
  });

  search.oninput = () => list();
  body.onkeydown = (event) => {
    const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[
      event.key
    ];
    if (next) (event.preventDefault(), choose(next.dataset.name), next.focus());
  };
  list();
  channel.latest(async () => {
    const { rhs, mass } = await channel.ask("matrices");
    put(matrices, spy("Jacobian", rhs), spy("mass matrix", mass));
  })();

  const left = h("div", null, search, table, count, numbers);
  const right = h("div", null, heading("Patterns"), h("div.patterns", null, own, matrices), feeds);
  return { element: h("div.layouts", null, left, right) };
}
