// The Profile tab: each line's share of a solve's time, beside those of the solver's parts.

import { button, h, heading, put } from "./dom.js";
import { duration, number } from "./format.js";
import { sourcePane } from "./source.js";

const PARTS = {
  model: ["the model's lines", "F, out and the rest, as in the strip beside the source"],
  jacobian: ["Jacobian", "Evaluating dF/du and the mass matrix"],
  derivatives: ["other derivatives", "J·v and w·J, as for sensitivities"],
  bounds: ["bounds", "Bounding conditions and pulses, so that no step hides one"],
  "linear algebra": ["linear algebra", "Factorising, and solving with the factors"],
  stepper: ["stepper", "The method's own sums, its control of the error, events and output"],
  python: ["Python", "Setting the solve up, and collecting its results"],
};
const ALWAYS = ["model", "jacobian", "linear algebra", "stepper"];
const SLOWEST = 6;

const percent = (share) => (share > 0 && share < 5e-4 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);

const bar = (selector, attributes, label, share) =>
  h(
    selector,
    attributes,
    h("span", null, label),
    h("i", { style: `width:${100 * share}%` }),
    h("span", null, percent(share)),
  );

export function profileTab({ channel }) {
  let lines = [];
  const [summary, shares, notes] = [h("span"), h("div.scroll.shares"), h("div")];
  const method = h("p.caption.method");

  function paintHeat() {
    const byLine = new Map(lines);
    for (const row of source.rows()) {
      const share = byLine.get(Number(row.dataset.line));
      const style = `--dsl-heat:${share / lines[0]?.[1] || 0}`;
      row.querySelector(".dsl-heat")?.remove();
      row.prepend(h("span.heat", { style }, share !== undefined && percent(share)));
    }
  }

  const refresh = channel.latest(async (again = false) => {
    put(summary, "Measuring…");
    const profile = await channel.ask("profile", { again }).finally(() => put(summary));
    lines = profile.lines;
    const [from, to] = profile.span.map((t) => number(t, 6));
    put(summary, `A solve from t = ${from} to ${to} takes ${duration(profile.seconds)}.`);
    const parts = Object.entries(PARTS)
      .filter(([name]) => profile.parts[name] > 0 || ALWAYS.includes(name))
      .map(([name, [label, title]]) =>
        bar(
          name === "model" ? "div.share.own" : "div.share",
          { title },
          label,
          profile.parts[name],
        ),
      );
    const slowest = lines
      .filter(([, share]) => share > 0)
      .slice(0, SLOWEST)
      .map(([line, share, start, end]) => {
        const onclick = () => source.show([start, end]);
        return bar("button.share.own", { type: "button", onclick }, `line ${line}`, share);
      });
    put(
      shares,
      heading("All of the solve"),
      parts,
      slowest[0] && heading("The slowest lines"),
      slowest,
    );
    put(
      notes,
      profile.notes.map((note) => h("p.notice", null, note)),
    );
    put(method, profile.method);
    source.load(lines[0]?.[2] ?? 0, paintHeat);
  });

  const source = sourcePane(channel, { ondraw: paintHeat });
  const again = button("Measure again", () => refresh(true));
  const toolbar = h("div.toolbar", null, summary, h("span.aside", null, again));
  const body = h("div.split.framed.profile", null, source.element, shares);
  return { element: h("div", null, toolbar, body, notes, method), refresh };
}
