// The IR tab: the source beside the code that it became.

import { h, keepingFocus, mark, pager, put, reveal, segments, select, toggle } from "./dom.js";
import { counted } from "./format.js";
import { contains, overlap, sourcePane } from "./source.js";

const STAGES = { loops: "Loops", llvm: "LLVM", optimized: "Optimised", asm: "Assembly" };
const DERIVATIVES = [
  ["", "value"],
  ["jvp", "J·v"],
  ["vjp", "w·J"],
  ["jacobian", "Jacobian"],
];
const TARGETS = [
  ["", "this machine"],
  ["x86_64", "x86-64"],
  ["aarch64", "AArch64"],
  ["riscv64", "RISC-V"],
  ["wasm32", "WebAssembly"],
  ["nvptx64", "PTX"],
];
const BANDS = 6;

function facts({ loops, length, changes }) {
  const share = (name) => loops.filter((loop) => loop[name]).length;
  const parts = [counted(length, "line")];
  if (loops.length) {
    parts.push(
      `${counted(loops.length, "loop")}: ${share("vectorised")} vectorised, ${share("threaded")} threaded`,
    );
  }
  if (changes) {
    const isSame = !changes["+"] && !changes["-"];
    parts.push(
      isSame
        ? "the same as the previous run"
        : `+${changes["+"]} −${changes["-"]} since the previous run`,
    );
  }
  return parts.join(" · ");
}

/** Say how a kernel runs, on the line that starts it. */
function badges(tokens, loops) {
  const name = tokens.find(([kind]) => kind === "function")?.[1].replace(/^@|:$/g, "");
  const own = loops.filter((loop) => loop.name === name);
  return ["vectorised", "threaded"].map(
    (how) => own.some((loop) => loop[how]) && h("span.badge", null, how),
  );
}

export function codeTab({ channel, habits }) {
  let [kernels, rows, lit] = [[], [], []];
  const listing = h("div.scroll.code.listing", { tabindex: 0, "aria-label": "Code" });
  const [summary, pages] = [h("span"), h("span")];

  const load = channel.latest(async (page = 0) => {
    const isSolver = !kernels.some(({ name }) => name === kernel.value);
    if (isSolver && stage.value === "loops") stage.set("llvm");
    stage.firstChild.disabled = derivative.disabled = fused.disabled = isSolver;
    target.disabled = stage.value === "loops";
    const choice = {
      name: kernel.value,
      stage: stage.value,
      target: (!target.disabled && target.value) || null,
      derivative: derivative.value || null,
      fused: fused.on,
    };
    habits.code = { ...choice, diff: diff.on };
    draw(await channel.ask("code", { choice, diff: diff.on, page }));
  });

  function draw(code) {
    rows = code.lines.map(([tokens, span, change], at) => {
      const text = tokens.map(([kind, part]) => (kind ? h(`span.t-${kind}`, null, part) : part));
      const attributes = {
        "data-line": diff.on ? change : code.first + at + 1,
        "data-change": change || null,
      };
      const row = h("div.line", attributes, h("span.text", null, text, badges(tokens, code.loops)));
      return Object.assign(row, { span });
    });
    put(listing, rows);
    mark(listing, "diff", code.changes?.["+"] || code.changes?.["-"]);
    listing.scrollTop = 0;
    put(summary, facts(code));
    keepingFocus(pages, () => put(pages, pager(code.page, code.pages, load)));
    const span = kernels.find(({ name }) => name === kernel.value)?.span;
    source.load(span?.[0] ?? 0, () => {
      paintBands();
      const first = span && source.rows().find((row) => overlap(row.span, span));
      if (first) reveal(source.element, first);
    });
  }

  /** Give a line of source and the code that comes from it one colour. */
  function paintBands() {
    let count = 0;
    for (const row of rows) row.removeAttribute("data-band");
    for (const line of source.rows()) {
      const own = rows.filter((row) => row.span && contains(line.span, row.span[0]));
      if (!own.length) line.removeAttribute("data-band");
      else for (const row of [line, ...own]) row.dataset.band = count % BANDS;
      count += own.length > 0;
    }
  }

  function light(chosen, exact = []) {
    for (const row of lit) (mark(row, "lit", false), mark(row, "exact", false));
    lit = chosen;
    for (const row of chosen) mark(row, "lit", true);
    for (const row of exact) mark(row, "exact", true);
  }

  function point(place) {
    const own = place ? rows.filter((row) => row.span && overlap(row.span, place.line)) : [];
    const width = ({ span }) => span[1] - span[0];
    const around = own.filter((row) => contains(row.span, place.offset));
    const narrowest = Math.min(...around.map(width));
    const exact = around.filter((row) => width(row) === narrowest);
    light(own, exact);
    source.light(exact[0]?.span ?? (own.length ? place.line : null));
    if (own.length) reveal(listing, exact[0] ?? own[0]);
  }

  function pointAtCode(row) {
    const same = row?.span ? rows.filter((other) => String(other.span) === String(row.span)) : [];
    light(same, same);
    source.show(row?.span);
  }

  function pick({ line }) {
    const picked = kernels.find(({ span }) => overlap(span, line));
    if (picked && picked.name !== kernel.value) ((kernel.value = picked.name), load());
  }

  function recall(choice) {
    if ([...kernel.options].some(({ value }) => value === choice.name)) kernel.value = choice.name;
    [derivative.value, target.value] = [choice.derivative ?? "", choice.target ?? ""];
    stage.set(choice.stage);
    fused.set(choice.fused);
    diff.set(choice.diff && !diff.disabled);
  }

  let cursor = -1;
  listing.onpointerover = ({ target }) => pointAtCode(target.closest(".dsl-line"));
  listing.onpointerleave = listing.onblur = () => pointAtCode(null);
  listing.onkeydown = (event) => {
    const linked = rows.filter((row) => row.span);
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !linked.length) return;
    event.preventDefault();
    cursor = Math.min(linked.length - 1, Math.max(0, cursor + step));
    pointAtCode(linked[cursor]);
    reveal(listing, linked[cursor]);
  };

  const again = () => load();
  const source = sourcePane(channel, { onpoint: point, onpick: pick });
  const kernel = select("Kernel", [], again);
  const derivative = select("Derivative", DERIVATIVES, again);
  const stage = segments("Stage", STAGES, again);
  const target = select("Target", TARGETS, again);
  const fused = toggle(
    "Fused",
    again,
    "The whole function, as built once the model has run for a while",
  );
  const diff = toggle("Diff", again, "What changed since the previous run of this cell");
  channel.latest(async () => {
    const offer = await channel.ask("kernels");
    kernels = offer.kernels;
    kernel.offer([
      ...kernels.map(({ name }) => [name, name]),
      ...(offer.solver ? [["solver", "the solver"]] : []),
    ]);
    diff.disabled = !offer.comparable;
    if (habits.code) recall(habits.code);
    if (kernel.value) load();
  })();

  const toolbar = h(
    "div.toolbar",
    null,
    kernel,
    derivative,
    stage,
    target,
    h("span.aside", null, fused, diff),
  );
  const body = h("div.split", null, source.element, listing);
  return { element: h("div", null, toolbar, body, h("div.status", null, summary, pages)) };
}
