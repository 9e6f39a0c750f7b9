// Which tensor feeds which, from left to right.

import { svg } from "./dom.js";
import { shortened } from "./format.js";

const [HEIGHT, ROW, GAP, MARGIN] = [22, 30, 40, 4];

/** Each node goes just before its first user. `nodes` come with what they use before them. */
function columnsOf(nodes) {
  const depth = new Map();
  for (const { name, uses } of nodes)
    depth.set(name, Math.max(0, ...uses.map((used) => depth.get(used) + 1)));
  for (const { name } of nodes.toReversed()) {
    const users = nodes.filter(({ uses }) => uses.includes(name));
    if (users.length) depth.set(name, Math.min(...users.map((user) => depth.get(user.name))) - 1);
  }
  const columns = [];
  for (const node of nodes) (columns[depth.get(node.name)] ??= []).push(node);
  return columns.filter(Boolean);
}

function layOut(nodes) {
  const columns = columnsOf(nodes);
  const rows = Math.max(...columns.map((column) => column.length));
  const boxes = new Map();
  let x = MARGIN;
  columns.forEach((column, rank) => {
    const width = 20 + 7.3 * Math.max(...column.map(({ name }) => shortened(name, 18).length));
    const level = ({ uses }) =>
      uses.reduce((sum, used) => sum + boxes.get(used).y, 0) / uses.length || 0;
    column
      .toSorted((a, b) => level(a) - level(b))
      .forEach(({ name }, place) => {
        boxes.set(name, { x, y: MARGIN + ROW * (place + (rows - column.length) / 2), width, rank });
      });
    x += width + GAP;
  });
  return { boxes, width: x - GAP + MARGIN, height: ROW * rows + 14 };
}

function edge(from, to, isLit) {
  const [x1, y1, x2, y2] = [from.x + from.width, from.y + HEIGHT / 2, to.x - 1, to.y + HEIGHT / 2];
  // A long edge sags, so as not to seem to pass through the boxes on its way.
  const [middle, sag] = [(x1 + x2) / 2, to.rank - from.rank > 1 ? 22 : 0];
  const d = `M${x1} ${y1}C${middle} ${y1 + sag} ${middle} ${y2 + sag} ${x2} ${y2}m-5 -3l5 3l-5 3`;
  return svg(isLit ? "path.edge.lit" : "path.edge", { d });
}

export function graph(nodes, selected, onpick) {
  const { boxes, width, height } = layOut(nodes);
  const edges = nodes.flatMap(({ name, uses }) =>
    uses.map((used) => edge(boxes.get(used), boxes.get(name), [used, name].includes(selected))),
  );
  const vertices = nodes.map((node) => {
    const { x, y, width } = boxes.get(node.name);
    return svg(
      node.name === selected ? "g.vertex.lit" : "g.vertex",
      {
        "data-class": node.class,
        "aria-label": node.name,
        role: "button",
        tabindex: 0,
        onclick: () => onpick(node.name),
        onkeydown: (event) => event.key === "Enter" && onpick(node.name),
      },
      svg("title", null, `${node.name}: ${node.class}`),
      svg("rect", { x, y, width, height: HEIGHT, rx: 6 }),
      svg(
        "text",
        { x: x + width / 2, y: y + 15, "text-anchor": "middle" },
        shortened(node.name, 18),
      ),
    );
  });
  return svg("svg", { width, height }, edges, vertices);
}
