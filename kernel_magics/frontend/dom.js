// Elements and small controls. A string child always becomes a text node, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(2).filter((child) => child || child === 0);

/** `h("div.one.two", attributes, ...children)`. Every class gets the prefix `dsl-`. */
function maker(create) {
  return (selector, attributes, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const element = create(tag);
    for (const name of classes) if (name) element.classList.add(`dsl-${name}`);
    return fill(element, attributes, children);
  };
}

export const h = maker((tag) => document.createElement(tag));
export const svg = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
export const put = (element, ...children) => element.replaceChildren(...present(children));
export const mark = (element, name, on) => element.classList.toggle(`dsl-${name}`, Boolean(on));
export const button = (label, onclick, attributes) =>
  h("button.button", { type: "button", onclick, ...attributes }, label);
export const empty = (text) => h("p.empty", null, text);
export const heading = (text, ...rest) => h("div.heading", null, h("span", null, text), rest);

/** A button that stays down. */
export function toggle(label, onchange, title) {
  const element = button(label, () => onchange(element.set(!element.on)), { title });
  element.set = (on) => {
    element.setAttribute("aria-pressed", String(on));
    return (element.on = on);
  };
  element.set(false);
  return element;
}

/** Buttons of which one is down. `options` maps values to labels. */
export function segments(label, options, onchange) {
  const buttons = Object.entries(options).map(([value, text]) =>
    button(text, () => onchange(element.set(value)), { "data-value": value }),
  );
  const element = h("div.segments", { role: "group", "aria-label": label }, buttons);
  element.set = (value) => {
    for (const each of buttons) each.setAttribute("aria-pressed", each.dataset.value === value);
    return (element.value = value);
  };
  element.set(Object.keys(options)[0]);
  return element;
}

/** `options` is a list of [value, label]. */
export function select(label, options, onchange) {
  const attributes = { "aria-label": label, title: label, onchange: () => onchange(element.value) };
  const element = h("select.select", attributes);
  element.offer = (list) =>
    put(
      element,
      list.map(([value, text]) => h("option", { value }, text)),
    );
  element.offer(options);
  return element;
}

/** Buttons to go back and on from number `at` of `count`. At an end they keep the focus. */
export function arrows(noun, at, count, go) {
  const arrow = (text, label, to) => {
    const exists = to >= 0 && to < count;
    return button(text, () => exists && go(to), { "aria-label": label, "aria-disabled": !exists });
  };
  return [arrow("‹", `Previous ${noun}`, at - 1), arrow("›", `Next ${noun}`, at + 1)];
}

export function pager(page, pages, go) {
  if (pages < 2) return null;
  const [back, on] = arrows("page", page, pages, go);
  return h("span.pager", null, back, `${page + 1} / ${pages}`, on);
}

/** Run `redraw`, and give the focus back to the element that takes the focused one's place. */
export function keepingFocus(root, redraw) {
  const label = root.contains(document.activeElement) && document.activeElement.ariaLabel;
  redraw();
  if (!label || root.contains(document.activeElement)) return;
  [...root.querySelectorAll("[aria-label]")].find((each) => each.ariaLabel === label)?.focus();
}

/** Bring `element` into view within `pane`, without scrolling the notebook. */
export function reveal(pane, element) {
  const [outer, inner] = [pane.getBoundingClientRect(), element.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - outer.height / 4;
  }
}

/** Call `redraw` whenever the width of `element` changes. */
export function onResize(element, redraw) {
  let width = 0;
  new ResizeObserver(() => {
    if (!element.clientWidth || element.clientWidth === width) return;
    width = element.clientWidth;
    requestAnimationFrame(redraw);
  }).observe(element);
}
