// The Layouts tab.

import { h, heading, keepingFocus, pager, put, reveal, svg } from "./dom.js";
import { counted, number, whole } from "./format.js";
import { graph } from "./graph.js";
import { classTag } from "./tree.js";

const SPY_SIZE = 140;
const COLUMNS = ["tensor", "shape", "layout", "entries", "class", "memory"];

function spy(title, pattern) {
  if (!pattern) return null;
  const { shape, entries, atLeast, cells, note } = pattern;
  const name = h("div.title", { title }, title);
  if (!cells) return h("div.pattern", null, name, h("p.caption", null, note));
  const [down, across] = [cells.length, cells[0].length];
  const unit = Math.min(30, SPY_SIZE / Math.max(down, across));
  const [width, height] = [Math.max(12, unit * across), Math.max(12, unit * down)];
  const gap = unit >= 6 ? 1 / unit : 0;
  const side = 1 - 2 * gap;
  const square = (x, y) => `M${x + gap} ${y + gap}h${side}v${side}h${-side}z`;
  const squares = cells.flatMap((row, y) => Array.from(row, (on, x) => (on ? square(x, y) : "")));
  const viewBox = `0 0 ${across} ${down}`;
  const attributes = { width, height, viewBox, preserveAspectRatio: "none", role: "img" };
  const picture = svg(
    "svg.spy",
    { ...attributes, "aria-label": `pattern of ${title}` },
    svg("path", { d: squares.join("") }),
  );
  const least = atLeast ? "at least " : "";
  const share = `${number((100 * entries) / (shape[0] * shape[1]), 3)}%`;
  const covered = [shape[0] / down, shape[1] / across].map((each) => number(each, 2));
  const isFull = entries === shape[0] * shape[1];
  const isBinned = !isFull && (shape[0] > down || shape[1] > across);
  const lines = [
    shape.map(whole).join(" × "),
    `${least}${whole(entries)} ${entries === 1 ? "entry" : "entries"}, ${share}`,
    isBinned && `a dot: any in ${covered.join(" × ")}`,
    note,
  ];
  const caption = lines.map((line) => line && h("div", null, line));
  return h("div.pattern", null, name, picture, h("div.caption", null, caption));
}

function details({ values, name, memory, stored }, turn) {
  const takes = stored === null ? " is " : ` takes ${counted(stored, "double")}: `;
  const turner = values.entries && pager(values.page, values.pages, turn);
  const title = heading("Values", h("small.when", null, values.when), turner);
  return [
    h("p.memory", null, h("code", null, name), takes, memory, "."),
    title,
    values.grid && valueGrid(values.grid),
    values.entries && valueList(values),
    h("p.caption", null, [values.entries && aboutEntries(values), ...values.remarks].join(" ")),
  ];
}

const cell = (value) =>
  h(value === 0 ? "span.zero" : "span", { title: number(value, 17) }, number(value, 5));

function valueGrid(rows) {
  const style =
    rows.length > 1 ? `grid-template-columns:repeat(${rows[0].length},max-content)` : null;
  return h(
    rows.length > 1 ? "div.values" : "div.values.flat",
    { style },
    rows.map((row) => [...row].map(cell)),
  );
}

function valueList({ entries, places }) {
  const entry = (place, at) => h("div", null, h("small", null, `[${place}]`), cell(entries[at]));
  return h("div.values.listed", null, places.map(entry));
}

function aboutEntries({ entries, first, count, zeros, range, nonfinite }) {
  const [from, to] = [first + 1, first + entries.length].map(whole);
  const sentences = [
    entries.length < count && `These are ${from} to ${to} of ${whole(count)} stored.`,
    range && `The least is ${number(range[0], 5)} and the greatest ${number(range[1], 5)}.`,
    nonfinite > 0 && `Not finite: ${whole(nonfinite)}.`,
    zeros > 0 && "All other entries are 0.",
  ];
  return sentences.filter(Boolean).join(" ");
}

export function layoutsTab({ channel }) {
  let selected = null;
  const [body, own, matrices] = [h("tbody"), h("div"), h("div.patterns")];
  const [numbers, feeds, count] = [h("div"), h("div"), h("span.caption")];
  const search = h("input.search", { type: "search", placeholder: "Find a tensor or a label" });
  const titles = COLUMNS.map((name) => h("th", null, name));
  const head = h("thead", null, h("tr", null, titles));
  const table = h("div.scroll.tensors", null, h("table", null, head, body));

  const describe = channel.latest(async (name, page) => {
    const tensor = await channel.ask("tensor", page ? { name, page } : { name });
    const { nodes, centre, whole: isWhole, hidden } = tensor.graph;
    put(own, spy(name, tensor.spy));
    const turn = (to) => describe(name, to);
    keepingFocus(numbers, () => put(numbers, details(tensor, turn)));
    const rest = hidden > 0 && h("small", null, `${whole(hidden)} more not shown`);
    const title = heading(isWhole ? "What feeds what" : "What it reads and feeds", rest);
    keepingFocus(feeds, () =>
      put(feeds, title, h("div.graph", null, graph(nodes, centre, choose))),
    );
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
    const { rows, found } = await channel.ask("layouts", { search: search.value });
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
      const field = (shown) => h("td", { title: typeof shown === "string" ? shown : null }, shown);
      return h("tr", attributes, cells.map(field));
    };
    put(body, rows.map(line));
    const cap = `The first ${rows.length} of ${whole(found)}: search for the others.`;
    put(count, found > rows.length && cap, !found && "No tensor or label has that in its name.");
    const named = (wanted) => rows.find(({ name }) => name === wanted);
    const first =
      named(search.value) ??
      named(selected) ??
      rows.find(({ kind }) => kind !== "dense") ??
      named("F") ??
      rows.at(-1);
    if (first) choose(first.name);
  });

  search.oninput = () => list();
  body.onkeydown = (event) => {
    const { nextSibling, previousSibling } = event.target;
    const next = { ArrowDown: nextSibling, ArrowUp: previousSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    choose(next.dataset.name);
    next.focus();
  };
  list();
  channel.latest(async () => {
    const { rhs, solved, mass } = await channel.ask("matrices");
    put(
      matrices,
      spy("Jacobian, dF/du", rhs),
      spy("as it is solved", solved),
      spy("mass matrix", mass),
    );
  })();

  const left = h("div", null, search, table, count, numbers);
  const right = h("div", null, heading("Patterns"), h("div.patterns", null, own, matrices), feeds);
  const refresh = () => selected !== null && describe(selected);
  return { element: h("div.layouts", null, left, right), refresh };
}
