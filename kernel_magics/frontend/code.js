// The IR tab: the source beside the code that it became.

import {
  arrows,
  h,
  keepingFocus,
  mark,
  pager,
  put,
  reveal,
  segments,
  select,
  toggle,
} from "./dom.js";
import { counted, whole } from "./format.js";
import { contains, overlap, sourcePane } from "./source.js";

const STAGES = {
  loops: "Loops",
  llvm: "LLVM",
  optimized: "Optimised",
  asm: "Assembly",
  passes: "Passes",
};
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
const DWELL = 200; // Milliseconds of pointing at a line before we go looking for its code.

function facts({ loops, length, changes, steps }) {
  const share = (how) => `${loops.filter((loop) => loop[how]).length} ${how}`;
  const parts = [counted(length, "line")];
  if (loops.length) {
    parts.push(`${counted(loops.length, "loop")}: ${share("vectorised")}, ${share("threaded")}`);
  }
  const counts = changes && `+${whole(changes["+"])} −${whole(changes["-"])}`;
  const isSame = changes && !changes["+"] && !changes["-"];
  if (steps) {
    if (!changes) parts.push("in a new form, so shown whole");
    else parts.push(isSame ? "no change, other than of numbering" : `${counts} by this pass`);
  } else if (changes) {
    const where = changes.inCode ? "" : ", all in its data";
    parts.push(
      isSame
        ? "the same code and data as in the previous run"
        : `${counts} since the previous run${where}`,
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

/** The list of passes, with a button to go each way. */
function stepper({ steps, step }, go) {
  const options = steps.map(([title, isOurs], at) => [
    at,
    `${at + 1}. ${isOurs ? "" : "LLVM: "}${title}`,
  ]);
  const list = select("Pass", options, (value) => go(Number(value)));
  list.value = step;
  return [...arrows("pass", step, steps.length, go), list];
}

export function codeTab({ channel, habits }) {
  let [kernels, rows, lit, shown, pointed, timer] = [[], [], [], null, null, null];
  const listing = h("div.scroll.code.listing", { tabindex: 0, "aria-label": "Code" });
  const [summary, pages, hint] = [h("span"), h("span"), h("span.hint", { role: "status" })];
  const [passes, note, unlisted] = [h("span.group.passes"), h("span"), h("small")];
  const explanation = h("div.explanation", { hidden: "" }, passes, note);

  const load = channel.latest(async (step = 0) => {
    // The solver and a sweep are no tensors: they have no loops, passes or derivatives of ours.
    const isSolver = !kernels.some(({ name }) => name === kernel.value);
    if (isSolver && ["loops", "passes"].includes(stage.value)) stage.set("llvm");
    const isPasses = stage.value === "passes";
    stage.firstChild.disabled = stage.lastChild.disabled = derivative.disabled = isSolver;
    fused.disabled = isSolver;
    fused.hidden = diff.hidden = isPasses;
    const isSweep = isSolver && kernel.value === "sweep";
    target.disabled = stage.value === "loops";
    target.hidden = isSweep;
    const choice = {
      name: kernel.value,
      stage: stage.value,
      target: (!target.disabled && !isSweep && target.value) || null,
      derivative: derivative.value || null,
      fused: fused.on,
    };
    habits.code = { ...choice, diff: diff.on };
    const isNew = choice.name !== shown?.request.choice.name;
    await show({ choice, diff: diff.on, step }, 0);
    if (isNew) revealKernel();
  });
  const turn = channel.latest((page) => show(shown.request, page));

  async function show(request, page) {
    const code = await channel.ask("code", { ...request, page });
    shown = { request, page, pages: code.pages };
    const isDiff = Boolean(code.changes?.["+"] || code.changes?.["-"]);
    rows = code.lines.map(([tokens, span, change], at) => {
      const text = tokens.map(([kind, part]) => (kind ? h(`span.t-${kind}`, null, part) : part));
      const number = code.first + at < code.length ? code.first + at + 1 : "";
      const attributes = { "data-line": isDiff ? change : number, "data-change": change || null };
      const row = h("div.line", attributes, h("span.text", null, text, badges(tokens, code.loops)));
      return Object.assign(row, { span });
    });
    put(listing, rows);
    mark(listing, "diff", isDiff);
    listing.scrollTop = 0;
    const changed = listing.querySelector('[data-change="+"], [data-change="-"]');
    if (changed) reveal(listing, changed);
    put(summary, facts(code));
    put(note, code.note);
    explanation.hidden = !code.note;
    keepingFocus(passes, () => put(passes, code.steps && stepper(code, load)));
    keepingFocus(pages, () => put(pages, pager(code.page, code.pages, turn)));
    paintBands();
  }

  function revealKernel() {
    const span = kernels.find(({ name }) => name === kernel.value)?.span;
    source.load(span?.[0] ?? 0, () => {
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
      line.removeAttribute("data-band");
      if (!own.length) continue;
      for (const row of [line, ...own]) row.dataset.band = count % BANDS;
      count++;
    }
  }

  function light(chosen, exact = []) {
    for (const row of lit) row.classList.remove("dsl-lit", "dsl-exact");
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
    put(hint);
    return own.length > 0;
  }

  function pointAndSeek(place) {
    clearTimeout(timer);
    pointed = place;
    const isHere = point(place);
    if (place?.line[1] && shown && (!isHere || shown.pages > 1)) {
      timer = setTimeout(() => seek(place), DWELL);
    }
  }

  /** Turn to the page that has a line's code, or say why there is none. */
  const seek = channel.latest(async (place) => {
    const { request } = shown;
    const { line, offset = null } = place;
    const found = await channel.ask("locate", { ...request, line, offset });
    const isStale = () => place !== pointed || request !== shown.request;
    if (isStale()) return;
    if (!found.span) return put(hint, whyNoCode(found));
    if (found.page !== shown.page) await show(request, found.page);
    if (isStale()) return;
    if (!found.isShared) return point(place);
    point({ line: found.span, offset: found.span[0] });
    source.light(line);
    put(hint, "This line shares the loop of an earlier one that has the same form.");
  });

  function whyNoCode({ tensor, isFolded }) {
    if (isFolded) return "Its code is among the lines that are the same.";
    if (tensor !== kernel.value && kernels.some(({ name }) => name === tensor)) {
      return `Its code is not in this listing: click it to see that of ${tensor}.`;
    }
    return tensor && "No code shown here comes from this line alone.";
  }

  function pointAtCode(row) {
    const same = row?.span ? rows.filter((other) => String(other.span) === String(row.span)) : [];
    light(same, same);
    source.show(row?.span);
  }

  function pick({ line }) {
    const picked = kernels.find(({ span }) => overlap(span, line));
    if (!picked || picked.name === kernel.value) return;
    kernel.value = picked.name;
    load();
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
  const source = sourcePane(channel, { onpoint: pointAndSeek, onpick: pick, ondraw: paintBands });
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
      ...(offer.sweep ? [["sweep", "a sweep on a GPU"]] : []),
    ]);
    put(unlisted, offer.unlisted > 0 && `${whole(offer.unlisted)} more: see model.ir`);
    diff.disabled = !offer.comparable;
    if (habits.code) recall(habits.code);
    if (kernel.value) load();
  })();

  const toolbar = h(
    "div.toolbar",
    null,
    kernel,
    unlisted,
    derivative,
    stage,
    target,
    h("span.aside", null, fused, diff),
  );
  const body = h("div.split.framed", null, source.element, listing);
  const status = h("div.status", null, summary, hint, pages);
  return { element: h("div", null, toolbar, explanation, body, status) };
}
