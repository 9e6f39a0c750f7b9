// The Solver tab: the steps that were taken, and what compiling did.

import { Axes } from "./axes.js";
import { figure, key, markEvents, tile, timeAxis } from "./charts.js";
import { h, heading, onResize, put, svg } from "./dom.js";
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
const [STEP, ORDER, REJECTED] = ["var(--dsl-c0)", "var(--dsl-c2)", "var(--dsl-alarm)"];
const [MOST_EVENTS, MOST_NAMES] = [4, 6];

function stepCharts(frame, width) {
  const [[t, sizes, orders], [failedAt, failedSizes]] = [frame.taken, frame.rejected];
  const chart = (height, y, description) =>
    new Axes({ width, height, x: timeAxis(frame), y, description });
  const steps = chart(150, { domain: extent([sizes, failedSizes], true), log: true }, "step sizes");
  const order = chart(
    82,
    { domain: [1, 5], margin: 0.1, ticks: [1, 3, 5].map((k) => [k, `${k}`]) },
    "orders",
  );
  steps.line(t, sizes, STEP);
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
    [steps, sizes, STEP],
    [order, orders, ORDER],
  ]) {
    markEvents(axes, frame);
    if (!t.length) continue;
    axes.follow((x) => {
      const at = nearest(t, axes.x.invert(x));
      const rows = [
        ["t", number(t[at], 6)],
        ["step", number(sizes[at])],
        ["order", orders[at]],
      ];
      return { marks: [axes.upright(t[at], "cursor"), axes.dot(t[at], values[at], colour)], rows };
    });
  }
  return [
    figure([key("step size", STEP), key("rejected", REJECTED)], steps.element),
    figure(key("order", ORDER), order.element),
  ];
}

function eventList({ events, eventCount }) {
  if (!eventCount) return null;
  const row = ({ t, index }) =>
    h("div.setting", null, h("code", null, `stop[${index}]`), `t = ${number(t, 8)}`);
  const more =
    eventCount > MOST_EVENTS && h("p.caption", null, `and ${whole(eventCount - MOST_EVENTS)} more`);
  return h(
    "div.events",
    null,
    heading(counted(eventCount, "event")),
    events.slice(0, MOST_EVENTS).map(row),
    more,
  );
}

export const buildTime = ({ seconds }) => Object.values(seconds).reduce((sum, each) => sum + each);

function buildReport(build) {
  const stages = Object.entries(build.seconds);
  const colour = (place) => `var(--dsl-c${place})`;
  const shares = stages.map(([, time], k) =>
    h("i", { style: `flex:${time / buildTime(build)};background:${colour(k)}` }),
  );
  const names = (verb, list) =>
    list.length > 0 &&
    h(
      "p.names",
      null,
      h("span", null, `${verb} ${whole(list.length)}`),
      list.slice(0, MOST_NAMES).map((name) => h("code", null, name)),
      list.length > MOST_NAMES && "…",
    );
  return h(
    "div.build",
    null,
    heading(`Built in ${duration(buildTime(build))}`),
    h("div.stages", null, shares),
    h(
      "div.legend",
      null,
      stages.map(([name, time], k) => key(`${name} ${duration(time)}`, colour(k))),
    ),
    names("compiled", build.compiled),
    names("reused", build.reused),
  );
}

export function solverTab({ channel, opening, shared }) {
  let frame = null;
  const [counters, plots, events, told] = [h("div.counters"), h("div.plots"), h("div"), outcome()];
  const draw = () =>
    frame && plots.clientWidth && put(plots, stepCharts(frame, tile(plots, 1, 0).width));
  const refresh = channel.latest(async () => {
    frame = await channel.ask("solver", { log_time: shared.logTime });
    const counter = ([name, label]) =>
      h("div", null, h("b", null, whole(frame.stats[name])), label);
    put(counters, Object.entries(COUNTERS).map(counter));
    put(events, eventList(frame));
    told.show({ ...frame, timeNote: "" });
    draw();
  });
  onResize(plots, draw);
  const reports = h("div.reports", null, buildReport(opening.build), events);
  return { element: h("div", null, counters, plots, reports, told.element), refresh };
}
