// The AST tab.

import { button, h, mark, put, reveal } from "./dom.js";
import { whole } from "./format.js";
import { contains, overlap, sourcePane } from "./source.js";

const MOST_FETCHES = 10;
const DEEPEST_INDENT = 16;
const OPERATORS = {
  "+": ["+", "add"],
  "-": ["−", "subtract"],
  "*": ["×", "multiply"],
  "/": ["÷", "divide"],
  negate: ["−", "negate"],
  "^": ["^", "power"],
  "%": ["%", "remainder"],
};

export const classTag = (name) =>
  h("span.tag", { "data-class": name }, name.replace("-dependent", ""));

export function treeTab({ channel }) {
  const root = { id: 0, children: [], open: true };
  const list = h("div.scroll.code.tree", { role: "tree", "aria-label": "Syntax tree" });
  const remark = h("p.caption.omitted");
  let [visible, current, lit] = [[], null, null];

  async function fetchChildren(node) {
    const { rows, count } = await channel.ask("tree", {
      node: node.id,
      start: node.children?.length ?? 0,
    });
    Object.assign(node, { children: [...(node.children ?? []), ...rows], count, open: true });
  }
  const grow = channel.latest(async (node) => {
    await fetchChildren(node);
    draw();
  });
  const isOpen = (node) => Boolean(node.children && (node.open ?? true));

  function fold(node, open) {
    if (open && node.count && !node.children) return grow(node);
    node.open = open;
    draw();
  }

  function row(node, depth) {
    const [label, word] = (node.kind === "operator" && OPERATORS[node.label]) || [node.label];
    const element = h(
      `div.node.n-${node.kind}`,
      {
        role: "treeitem",
        tabindex: node === (current ?? root.children[0]) ? 0 : -1,
        "aria-level": depth + 1,
        "aria-expanded": node.count ? isOpen(node) : null,
        style: `--dsl-depth:${Math.min(depth, DEEPEST_INDENT)}`,
        onpointerenter: () => source.show(node.span),
        onfocus: () => {
          current = node;
          source.show(node.span);
        },
        onclick: () => fold(node, !isOpen(node)),
      },
      h("span.twist"),
      node.kind === "block" && h("small", null, "block"),
      h("span.label", { title: label }, label),
      word && h("small", null, word),
      depth >= DEEPEST_INDENT && h("small", null, `level ${whole(depth + 1)}`),
      h("span.shape", null, node.shape),
      classTag(node.class),
    );
    return (node.element = element);
  }

  function draw() {
    const hadFocus = list.contains(document.activeElement);
    const [rows, pending] = [[], [[root, -1]]];
    visible = [];
    while (pending.length) {
      const [node, depth, isRest] = pending.pop();
      if (isRest) {
        const text = `Show more: ${whole(node.children.length)} of ${whole(node.count)} so far`;
        rows.push(button(text, () => grow(node)));
        continue;
      }
      if (node !== root) {
        visible.push(node);
        rows.push(row(node, depth));
      }
      if (!isOpen(node)) continue;
      if (node.children.length < node.count) pending.push([node, depth, true]);
      for (const child of node.children.toReversed()) {
        child.parent = node;
        pending.push([child, depth + 1]);
      }
    }
    put(list, rows);
    if (hadFocus) current?.element.focus({ preventScroll: true });
  }

  function point(place) {
    const matches = ({ span }) =>
      place.offset === undefined ? overlap(span, place.line) : contains(span, place.offset);
    const node =
      place && (place.offset === undefined ? visible.find(matches) : visible.findLast(matches));
    if (lit) mark(lit, "lit", false);
    lit = node?.element;
    source.light(node?.span);
    if (!lit) return;
    mark(lit, "lit", true);
    reveal(list, lit);
  }

  const unfoldTo = channel.latest(async (place) => {
    const offset = place.offset ?? place.line[1] - 1;
    let [node, fetches] = [root, 0];
    while (node?.count && fetches < MOST_FETCHES) {
      const lacks = () =>
        node.children.length < node.count && node.children.at(-1).span[1] <= offset;
      for (; !node.children || lacks(); fetches++) await fetchChildren(node);
      node.open = true;
      node = node.children.find((child) => contains(child.span, offset));
    }
    put(remark, node?.count ? "That lies deeper still: click it again to go on." : null);
    draw();
    point({ ...place, offset });
  });

  list.onpointerleave = () => source.light(null);
  list.onkeydown = (event) => {
    const go = (node) => node?.element?.focus();
    const at = visible.indexOf(current);
    const action = {
      ArrowDown: () => go(visible[at + 1]),
      ArrowUp: () => go(visible[at - 1]),
      ArrowRight: () => (isOpen(current) ? go(current.children[0]) : fold(current, true)),
      ArrowLeft: () => (isOpen(current) ? fold(current, false) : go(current.parent)),
      Enter: () => fold(current, !isOpen(current)),
    }[event.key];
    if (!action || event.target.role !== "treeitem") return;
    event.preventDefault();
    action();
  };

  const source = sourcePane(channel, { onpoint: point, onpick: unfoldTo });
  source.load(0);
  grow(root);
  return { element: h("div", null, h("div.split", null, source.element, list), remark) };
}
