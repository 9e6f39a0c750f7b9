// The Solver tab: the steps that were taken, and what compiling did.

import { Axes } from "./axes.js";
import { figure, key, markEvents, nthColour, sayUndrawn, tile, timeAxis } from "./charts.js";
import { methodName } from "./controls.js";
import { h, heading, keepingFocus, onResize, pager, put, svg } from "./dom.js";
import { counted, duration, number, whole } from "./format.js";
import { outcome } from "./outcome.js";
import { extent, nearest } from "./scales.js";

const COUNTERS = {
  steps: "steps",
  rejected: "rejected",
  rhs_calls: "calls of F",
  jacobians: "Jacobians",
  factorizations: "factorisations",
};
const [ORDER, REJECTED] = [nthColour(2), "var(--dsl-alarm)"];
const METHOD_COLOURS = [0, 1, 4, 5].map(nthColour);
const MOST_NAMES = 6;

function stepCharts(frame, width, say) {
  const [[t, sizes, orders, methods], [failedAt, failedSizes]] = [frame.taken, frame.rejected];
  const chart = (height, y, description) =>
    new Axes({ width, height, x: timeAxis(frame, say), y, description });
  const domain = extent([sizes, failedSizes], true);
  const steps = chart(150, { domain, log: true }, "step sizes");
  sayUndrawn(["the step size"], [[sizes, failedSizes]], true, say);
  const highest = Math.max(5, ...orders);
  const ticks = [1, Math.ceil(highest / 2), highest].map((k) => [k, `${k}`]);
  const order = chart(82, { domain: [1, highest], margin: 0.1, ticks }, "orders");
  const ran = frame.methods.flatMap(([name, count], at) => (count ? [{ name, count, at }] : []));
  const colourOf = (method) => METHOD_COLOURS[ran.findIndex(({ at }) => at === method)];
  for (const { at } of ran) {
    const own = sizes.map((size, k) => (methods[k] === at || methods[k + 1] === at ? size : NaN));
    steps.line(t, own, colourOf(at));
  }
  const crosses = [...failedAt].map((at, k) => [steps.x(at), steps.y(failedSizes[k])]);
  const d = crosses
    .filter(([x, y]) => isFinite(x + y))
    .map(([x, y]) => `M${x - 2.5} ${y - 2.5}l5 5m0-5l-5 5`);
  steps.inside.append(svg("path.crosses", { d: d.join("") }));
  const stairs = [...t].flatMap((end, k) => [t[k - 1] ?? frame.span[0], end]);
  order.line(
    stairs,
    [...orders].flatMap((each) => [each, each]),
    ORDER,
  );
  for (const [axes, values, colour] of [
    [steps, sizes, (at) => colourOf(methods[at])],
    [order, orders, () => ORDER],
  ]) {
    markEvents(axes, frame, say);
    if (!t.length) continue;
    axes.follow((x) => {
      const at = nearest(t, axes.x.invert(x));
      const rows = [
        ["t", number(t[at], 6)],
        ["step", number(sizes[at])],
        ["order", orders[at]],
        ["method", methodName(frame.methods[methods[at]][0])],
      ];
      return {
        marks: [axes.upright(t[at], "cursor"), axes.dot(t[at], values[at], colour(at))],
        rows,
      };
    });
  }
  const byMethod = ran.map(({ name, count, at }) =>
    key(`${methodName(name)}, ${counted(count, "step")}`, colourOf(at)),
  );
  return [
    figure([key("step size"), ...byMethod, key("rejected", REJECTED)], steps.element),
    figure(key("order", ORDER), order.element),
  ];
}

function eventList({ rows, count, page, pages }, turn) {
  if (!count) return null;
  const row = ({ t, index }) =>
    h("div.setting", null, h("code", null, `stop[${index}]`), `t = ${number(t, 8)}`);
  const title = heading(counted(count, "event"), pager(page, pages, turn));
  return h("div.events", null, title, rows.map(row));
}

export const buildTime = ({ seconds }) => Object.values(seconds).reduce((sum, each) => sum + each);

function buildReport(build) {
  const stages = Object.entries(build.seconds);
  const shares = stages.map(([, time], k) =>
    h("i", { style: `flex:${time / buildTime(build)};background:${nthColour(k)}` }),
  );
  const names = (verb, list) =>
    list.length > 0 &&
    h(
      "p.names",
      null,
      h("span", null, `${verb} ${whole(list.length)}`),
      list.slice(0, MOST_NAMES).map((name) => h("code", null, name)),
      list.length > MOST_NAMES && `and ${whole(list.length - MOST_NAMES)} more`,
    );
  return h(
    "div.build",
    null,
    heading(`Built in ${duration(buildTime(build))}`),
    h("div.stages", null, shares),
    h(
      "div.legend",
      null,
      stages.map(([name, time], k) => key(`${name} ${duration(time)}`, nthColour(k))),
    ),
    names("compiled", build.compiled),
    names("reused", build.reused),
  );
}

export function solverTab({ channel, opening, shared }) {
  let frame = null;
  const [counters, plots, events, told] = [h("div.counters"), h("div.plots"), h("div"), outcome()];
  let page = 0;
  const draw = () => {
    if (!frame || !plots.clientWidth) return;
    const undrawn = [];
    put(
      plots,
      stepCharts(frame, tile(plots, 1, 0).width, (text) => undrawn.push(text)),
    );
    told.show({ ...frame, timeNote: "" }, undrawn);
  };
  const listEvents = channel.latest(async (wanted = page) => {
    const listed = await channel.ask("events", { page: wanted });
    page = listed.page;
    keepingFocus(events, () => put(events, eventList(listed, listEvents)));
  });
  const refresh = channel.latest(async () => {
    frame = await channel.ask("solver", { log_time: shared.logTime });
    const counter = ([name, label]) =>
      h("div", null, h("b", null, whole(frame.stats[name])), label);
    put(counters, Object.entries(COUNTERS).map(counter));
    draw();
    await listEvents();
  });
  onResize(plots, draw);
  const reports = h("div.reports", null, buildReport(opening.build), events);
  return { element: h("div", null, counters, plots, reports, told.element), refresh };
}
