// The Sensitivities tab.

import { palette, tile, timeChart } from "./charts.js";
import { empty, h, heading, onResize, put, segments, select, toggle } from "./dom.js";
import { number, shortened } from "./format.js";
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
    logTime.set(frame.logStart !== null);
    draw();
  });
  const outputs = opening.series.flatMap((s, at) =>
    s.output ? [[at, shortened(s.caption, 40)]] : [],
  );
  const choices = outputs.length > 1 ? [["", "all outputs"], ...outputs] : outputs;
  const output = select("Output", choices, () => refresh());
  const scaling = segments("Scaling", { scaled: "p · ∂y/∂p", raw: "∂y/∂p" }, () => refresh());
  const logTime = toggle("log t", (on) => {
    shared.logTime = on;
    refresh();
  });
  const [plots, ranking, told] = [h("div.plots"), h("div.ranking"), outcome()];

  /** Bars compare inputs of one kind only, as the two kinds have different units. */
  function ranked(inputs, caption) {
    const most = inputs[0]?.influence || 1;
    const rows = inputs.map(({ name, influence, curve }) => {
      const fill = curve === null ? "var(--dsl-faint)" : colour(curve);
      const bar = h("i.bar", { style: `width:${(100 * influence) / most}%;background:${fill}` });
      return h(
        "li",
        null,
        h("span.label", { title: name }, name),
        h("b", null, number(influence, 2)),
        bar,
      );
    });
    return rows.length > 0 && [h("ol", null, rows), h("p.caption", null, caption)];
  }

  function draw() {
    if (!frame || !plots.clientWidth) return;
    const undrawn = [];
    const size = tile(plots, frame.panels.length, HEIGHT);
    const options = { size, colour, say: (text) => undrawn.push(text) };
    put(
      plots,
      frame.panels.map((panel) => timeChart(panel, frame, options)),
    );
    const mean = frame.logStart === null ? "rms over t" : "rms over log t, each decade alike";
    const atZero = frame.ranking.filter((input) => input.perUnit);
    put(
      ranking,
      heading("Influence"),
      ranked(
        frame.ranking.filter((input) => !input.perUnit),
        `How far 1% more of an input moves the output, in % of its peak: ${mean}.`,
      ),
      atZero.length > 0 && heading("Inputs at 0"),
      ranked(atZero, `1% of 0 is nothing, so these are per unit added, in peaks: ${mean}.`),
    );
    if (atZero.length && scaling.value === "scaled") {
      undrawn.push("The curves of inputs at 0 are ∂y/∂p, as p · ∂y/∂p would be 0.");
    }
    told.show({ ...frame, timeNote: "" }, undrawn);
  }

  onResize(plots, draw);
  const toolbar = h("div.toolbar", null, scaling, output, h("span.aside", null, logTime));
  const body = h("div.beside", null, plots, ranking);
  return { element: h("div", null, toolbar, body, told.element), refresh };
}
