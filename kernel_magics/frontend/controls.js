// The sliders and the solver's settings, which the live tabs share.

import { button, h, heading, keepingFocus, mark, pager, put, select } from "./dom.js";
import { plain, typed } from "./format.js";

const HALF = 100; // Steps of a slider on each side of its centre.
const [LONG_NAME, SHORT_VALUE] = [16, 8];
const SPELLINGS = { bdf: "BDF", rodas5p: "Rodas5P", auto: "auto" };
const TOLERANCES = [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12].map((digits) => Number(`1e-${digits}`));

export const methodName = (method) =>
  SPELLINGS[method] ?? method[0].toUpperCase() + method.slice(1);

/** Everyday numbers run from 0 to double; others a decade each way, which suits rates and times. */
export function rangeAround(centre, logarithmic) {
  const size = Math.abs(centre);
  if (size === 0) return { value: (x) => x, place: (value) => value };
  if (!logarithmic && size >= 0.1 && size <= 100) {
    return { value: (x) => centre + x * size, place: (value) => (value - centre) / size };
  }
  const sign = Math.sign(centre);
  return {
    value: (x) => centre * 10 ** (sign * x),
    place: (value) => sign * Math.log10(value / centre),
  };
}

/** The slider measures from `origin`. `check` throws at what the solver would refuse. */
function slider({ name, value, start, origin = 0, logarithmic, check }, onchange) {
  let range = rangeAround(start - origin, logarithmic);
  const track = h("input.track", { type: "range", min: -HALF, max: HALF, "aria-label": name });
  const box = h("input.box", { type: "text", spellcheck: false, "aria-label": `${name} value` });
  const label = h("span.label", { title: `${name} (double-click for ${plain(start, 6)})` }, name);
  const problem = h("p.caption.refusal", { role: "alert" });
  const element = h("div.slider", null, label, box, track, problem);
  mark(element, "long", name.length > LONG_NAME);
  let room = SHORT_VALUE;
  const refuse = (reason) => {
    box.ariaInvalid = Boolean(reason);
    put(problem, reason);
  };
  const show = () => {
    if (!(Math.abs(range.place(value - origin)) <= 1.01)) {
      range = rangeAround(value - origin, logarithmic);
    }
    track.value = HALF * range.place(value - origin);
    track.style.setProperty("--dsl-filled", `${50 + (50 * track.value) / HALF}%`);
    track.ariaValueText = box.value = plain(value, 17);
    // The box shows every digit. It never shrinks, which would move the track during a drag.
    room = Math.max(room, box.value.length);
    element.style.setProperty("--dsl-room", `${room}ch`);
    refuse("");
    mark(element, "changed", value !== start);
  };
  const take = (next) => {
    value = next;
    show();
    onchange(value);
  };
  track.oninput = () => {
    const offset = range.value(track.value / HALF);
    const isStart = Math.abs(origin + offset - start) <= 1e-12 * Math.abs(start);
    take(isStart ? start : Number((origin + Number(offset.toPrecision(3))).toPrecision(15)));
  };
  box.onchange = () => {
    try {
      const next = typed(box.value);
      check?.(next);
      if (next === value) show();
      else take(next);
    } catch (error) {
      refuse(error.message);
    }
  };
  // JupyterLab cancels what Enter would do in a box.
  box.addEventListener("keydown", (event) => event.key === "Enter" && box.onchange());
  label.ondblclick = () => take(start);
  show();
  return element;
}

export function controls(channel, first, onchange) {
  let [state, edits] = [structuredClone(first), 0];
  const change = (changes) => {
    edits++;
    channel.change(changes);
    onchange();
  };
  const load = channel.latest(async (page = state.page) => {
    const editsBefore = edits;
    const next = await channel.ask("controls", { search: search.value, page });
    const isTurned = String(onPage(next)) !== String(onPage()) || next.pages !== state.pages;
    // Drawing again would end a drag, or wipe what is being typed.
    if (!isTurned && (edits > editsBefore || JSON.stringify(next) === JSON.stringify(state)))
      return;
    state = next;
    keepingFocus(element, draw);
    if (isTurned) onchange();
  });
  const reset = () => {
    change({ reset: true });
    load();
  };
  const onPage = (shown = state) => shown.inputs.map((input) => input.position);
  const search = h("input.search", { type: "search", placeholder: "Find an input" });
  search.oninput = () => load(0);
  const [inputs, pages, solver] = [h("div.sliders"), h("div"), h("div")];
  const element = h(
    "div.controls",
    null,
    first.inputs.length > 0 && [
      heading("Inputs", button("Reset", reset, { title: "Back to the starting values" })),
      first.searchable && search,
      inputs,
      pages,
    ],
    heading("Solve"),
    solver,
  );

  function draw() {
    const { t0, end, rtol, method } = state;
    const inputSlider = (input) =>
      slider(input, (value) => change({ inputs: { [input.position]: (input.value = value) } }));
    put(inputs, state.inputs.map(inputSlider));
    put(pages, pager(state.page, state.pages, load));
    const time = { name: "end time", value: end, start: first.end, origin: t0, logarithmic: true };
    const check = (value) => {
      if (value === t0) throw new Error(`The solve starts at ${plain(t0, 17)}: give another time.`);
    };
    const offered = [...new Set([...TOLERANCES, rtol])].sort((a, b) => b - a);
    const tolerance = select(
      "Relative tolerance",
      offered.map((each) => [each, each.toExponential()]),
      (value) => change({ rtol: (state.rtol = Number(value)) }),
    );
    tolerance.value = rtol;
    const methods = select(
      "Method",
      state.methods.map((each) => [each, methodName(each)]),
      (value) => change({ method: (state.method = value) }),
    );
    methods.value = method;
    put(
      solver,
      slider({ ...time, check }, (value) => change({ end: (state.end = value) })),
      h("div.setting", null, h("span", null, "tolerance"), tolerance),
      h("div.setting", null, h("span", null, "method"), methods),
    );
  }

  const freeze = () => {
    for (const each of element.querySelectorAll("input, select, button")) each.disabled = true;
  };

  draw();
  return { element, onPage, load, freeze };
}
