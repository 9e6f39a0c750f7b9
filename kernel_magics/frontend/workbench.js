// The frame of the workbench: its header, its tabs, and the controls beside them.

import { Channel, unpack } from "./channel.js";
import { codeTab } from "./code.js";
import { controls } from "./controls.js";
import { h, mark, put } from "./dom.js";
import { downloader } from "./download.js";
import { dynamicsTab } from "./dynamics.js";
import { equationsTab } from "./equations.js";
import { duration, shortened, whole } from "./format.js";
import { layoutsTab } from "./layouts.js";
import { profileTab } from "./profile.js";
import { sensitivitiesTab } from "./sensitivities.js";
import { solutionTab } from "./solution.js";
import { buildTime, solverTab } from "./solver.js";
import { treeTab } from "./tree.js";

/** A `live` tab follows the controls. Like one that `solves`, it needs a whole model. */
const TABS = [
  { title: "Solution", make: solutionTab, live: true },
  { title: "Sensitivities", make: sensitivitiesTab, live: true },
  { title: "Dynamics", make: dynamicsTab, live: true },
  { title: "Equations", make: equationsTab },
  { title: "AST", make: treeTab },
  { title: "Layouts", make: layoutsTab },
  { title: "IR", make: codeTab },
  { title: "Profile", make: profileTab, solves: true },
  { title: "Solver", make: solverTab, live: true },
];
const MOST_NAMES = 4;
const NOTICEABLE = 250; // Milliseconds of waiting before the bar appears.
const SILENCE = 4000; // Milliseconds without a word from the kernel before we say so.
const WAITING = "Waiting for the kernel, which may be running a cell.";
const LOST =
  "The kernel that ran this cell has stopped or restarted, so what is shown can no longer " +
  "change. Run the cell again.";

/** What was on show for each variable, so that running its cell again keeps the place. */
const remembered = new Map();

/** A saved page has no `build` to tell of, and cannot be saved again. */
function header({ name, summary, build, solvable }, channel) {
  const title = [h("b", null, name), h("span", null, summary)];
  if (!build) return h("div.header", null, title);
  const names = build.compiled.slice(0, MOST_NAMES).map((each) => shortened(each, 20));
  const more = build.compiled.length - names.length;
  const parts = [
    `built in ${duration(buildTime(build))}`,
    `rebuilt ${names.join(", ") || "nothing"}${more ? ` and ${whole(more)} more` : ""}`,
    `reused ${whole(build.reused.length)}`,
  ];
  const meaning = "Tensors that needed new machine code. The rest found theirs in the cache.";
  const built = h("span.aside", { title: meaning }, parts.join(" · "));
  const hint = "Download one HTML file that works like this, with no Python";
  const save = solvable && downloader(channel, "page", "Save page", `${name}.html`, hint);
  return h("div.header", null, title, built, save);
}

function activity(channel, root) {
  const bar = h("div.activity");
  const [state, problem] = [h("div", { role: "status" }), h("div", { role: "alert" })];
  const say = (text) => put(state, text && h("p.notice", null, text));
  let timer, delay;
  const wait = (isBusy) => {
    clearTimeout(timer);
    say(channel.isLost && LOST);
    if (isBusy) timer = setTimeout(() => say(WAITING), SILENCE);
  };
  channel.addEventListener("busy", ({ detail }) => {
    root.ariaBusy = detail;
    bar.style.width = "";
    clearTimeout(delay);
    if (detail) delay = setTimeout(() => mark(bar, "slow", true), NOTICEABLE);
    else mark(bar, "slow", false);
    wait(detail);
  });
  channel.addEventListener("progress", ({ detail }) => {
    bar.style.width = `${100 * detail}%`;
    wait(root.ariaBusy === "true");
  });
  channel.addEventListener("problem", ({ detail }) =>
    put(problem, detail && h("pre.notice.error", null, detail)),
  );
  return [bar, state, problem];
}

/** Show a workbench in `host`, and return what closes it. `channel.js` describes the `wire`. */
export function mount(host, { content, buffers }, wire) {
  const [opening, channel] = [unpack(content, buffers), new Channel(wire)];
  const isOffered = (tab) =>
    (opening.solvable || !(tab.live || tab.solves)) && !opening.without?.includes(tab.title);
  const tabs = TABS.filter(isOffered).map((tab) => ({ ...tab }));
  let active = null;
  const refresh = () => active.view.refresh?.();
  const sidebar = opening.solvable ? controls(channel, opening.controls, refresh) : null;
  const habits = remembered.get(opening.variable) ?? {};
  if (opening.variable) remembered.set(opening.variable, habits);
  // `habits` outlive this workbench, and `shared` is what its tabs agree on.
  const context = { channel, opening, habits, controls: sidebar, shared: { logTime: null } };
  const panel = h("div.panel", { role: "tabpanel" });

  function open(tab) {
    active = tab;
    for (const each of tabs) {
      each.button.ariaSelected = each === tab;
      each.button.tabIndex = each === tab ? 0 : -1;
      if (each.view) each.view.element.hidden = each !== tab;
    }
    if (sidebar) sidebar.element.hidden = !tab.live;
    mark(panel, "live", tab.live);
    panel.ariaLabel = tab.title;
    if (!tab.view) panel.append((tab.view = tab.make(context)).element);
    refresh();
  }

  function choose(tab) {
    habits.tab = tab.title;
    tab.button.focus();
    open(tab);
  }

  for (const tab of tabs) {
    tab.button = h(
      "button.tab",
      { type: "button", role: "tab", onclick: () => choose(tab) },
      tab.title,
    );
  }
  const strip = h(
    "div.tabs",
    { role: "tablist" },
    tabs.map((tab) => tab.button),
  );
  strip.onkeydown = (event) => {
    const at = tabs.indexOf(active);
    const places = { ArrowRight: (at + 1) % tabs.length, ArrowLeft: at - 1, Home: 0, End: -1 };
    if (!(event.key in places)) return;
    event.preventDefault();
    choose(tabs.at(places[event.key]));
  };

  // The attribute keeps JupyterLab from taking our keys as commands; the classes keep MathJax out.
  const root = h("div.workbench", { "data-lm-suppress-shortcuts": true });
  root.classList.add("tex2jax_ignore", "mathjax_ignore");
  put(
    root,
    header(opening, channel),
    strip,
    activity(channel, root),
    h("div.body", null, sidebar?.element, panel),
  );
  host.append(root);

  channel.addEventListener("lost", () => sidebar?.freeze());

  const wanted = [habits.tab, "Solution", "Layouts"];
  open(wanted.map((title) => tabs.find((tab) => tab.title === title)).find(Boolean));
  // The opening picture is old if Python has moved the inputs, or the page was loaded again.
  sidebar?.load();
  channel.addEventListener("changed", () => {
    sidebar?.load();
    refresh();
  });
  return () => channel.close();
}
