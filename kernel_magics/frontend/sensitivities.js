// The Sensitivities tab.

import { palette, tile, timeChart } from "./charts.js";
import { empty, h, heading, onResize, put, segments, select } from "./dom.js";
import { number, shortened, whole } from "./format.js";
import { outcome } from "./outcome.js";

const HEIGHT = 380;

export function sensitivitiesTab({ channel, opening, shared, controls }) {
  if (!opening.controls.inputs.length) {
    return { element: empty("This model has no inputs. Declare some, as in: in { k = 2 }") };
  }
  let frame = null;
  let colour = palette();
  const refresh = channel.latest(async () => {
    const before = String(frame?.panels[0]?.labels);
    frame = await channel.ask("sensitivities", {
      output: output.value === "" ? null : Number(output.value),
      on_page: controls.onPage(),
      scaled: scaling.value === "scaled",
      log_time: shared.logTime,
    });
    const labels = frame.panels[0]?.labels;
    if (String(labels) !== before) colour = palette(labels);
    told.show({ ...frame, timeNote: "" });
    draw();
  });
  const outputs = opening.series.flatMap((s, at) =>
    s.output ? [[at, shortened(s.caption, 40)]] : [],
  );
  const choices = outputs.length > 1 ? [["", "all outputs"], ...outputs] : outputs;
  const output = select("Output", choices, () => refresh());
  const scaling = segments("Scaling", { scaled: "p · ∂y/∂p", raw: "∂y/∂p" }, () => refresh());
  const [plots, ranking, told] = [h("div.plots"), h("div.ranking"), outcome()];

  function draw() {
    if (!frame || !plots.clientWidth) return;
    const size = tile(plots, frame.panels.length, HEIGHT);
    put(
      plots,
      frame.panels.map((panel) => timeChart(panel, frame, { size, colour })),
    );
    const drawn = frame.panels[0]?.labels ?? [];
    const most = frame.ranking[0]?.influence || 1;
    const rows = frame.ranking.map(({ name, influence }) => {
      const fill = drawn.includes(name) ? colour(name) : "var(--dsl-faint)";
      const bar = h("i.bar", { style: `width:${(100 * influence) / most}%;background:${fill}` });
      return h(
        "li",
        null,
        h("span.label", { title: name }, name),
        h("b", null, number(influence, 2)),
        bar,
      );
    });
    const some = `Only ${frame.varied} of the ${whole(frame.inputs)} inputs are varied: those on show.`;
    put(
      ranking,
      heading("Influence"),
      h("ol", null, rows),
      h(
        "p.caption",
        null,
        "How far 1% more of an input moves the output: rms over time, in % of its peak.",
      ),
      frame.varied < frame.inputs && h("p.caption", null, some),
    );
  }

  onResize(plots, draw);
  const body = h("div.beside", null, plots, ranking);
  return {
    element: h("div", null, h("div.toolbar", null, scaling, output), body, told.element),
    refresh,
  };
}
