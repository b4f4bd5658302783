import { button, count, fact, h, picker, settingBox } from "./dom.js";
import { fills, pane, split } from "./layout.js";
import { createPlot } from "./plot.js";
import { frameTable } from "./table.js";

const FACTS = ["episodes", "steps", "finished", "mean return", "mean length", "terminated"];

/** @param {Link<CompareView>} link */
function createControls(link) {
  const preset = picker("Compare", (name) => link.send("preset", { name }));
  const agent = picker("Agent", (code) => link.send("agent", { code }));
  const apply = () => link.send("filters", { queries: inputs.map((input) => input.value) });
  const inputs = ["length > 100", "length <= 100"].map((example, side) =>
    settingBox(".filter", `Filter ${"AB"[side]}`, apply, { placeholder: `such as ${example}; empty for all` }));
  const filters = h(".row", {}, "A", inputs[0], "B", inputs[1], button("Apply", apply));
  const update = button("", () => link.send("update"));
  link.watch("controls", (state) => {
    if (!state) return;
    preset.show(state.presets, state.preset);
    agent.show(state.agents, state.agent);
    agent.element.hidden = !state.agents.length;
    filters.hidden = state.preset !== "filters";
    inputs.forEach((input, side) => input.show(state.queries[side]));
    update.hidden = !state.new_steps;
    update.textContent = `Update with ${count(state.new_steps, "new step")}`;
  });
  return h(".stack", {}, h(".row", {}, preset.element, agent.element, update), filters);
}

/** @param {Link<CompareView>} link */
function createSides(link) {
  const element = h(".sides");
  link.watch("summary", (state) => state && element.replaceChildren(...state.sides.map(([name, color, values]) => {
    const facts = values.map((value, i) => fact(FACTS[i], value));
    const side = h(".header.bar.side", {}, h("strong", {}, name), ...facts);
    side.style.borderColor = color;
    return side;
  })));
  return element;
}

/** @param {Link<CompareView>} link */
export function build(link) {
  const table = frameTable(link.child("differences"), { noun: "column", placeholder: "Filter, such as difference > 0.2" });

  const across = picker("Draw over", (name) => link.send("across", { name }));
  const trajectories = createPlot(link, "Trajectories of both sides", {
    plotly_click: ({ points: [{ data, customdata }] }) =>
      link.send("open", { episode_id: data.meta[0], agent: data.meta[1], t: customdata }),
  });
  const textOnly = h(".empty", {}, "This column holds text, so it has no trajectories. Its values are counted below.");
  const distributions = createPlot(link, "Distributions of both sides");
  link.watch("plots", (state) => {
    if (!state) return;
    across.show(state.axes, state.across);
    textOnly.hidden = Boolean(state.trajectories);
    trajectories.show(state.trajectories);
    distributions.show(state.distributions);
  });

  const note = h("span.muted");
  const code = h("code");
  link.watch("summary", (state) => {
    code.textContent = state?.code ?? "";
    note.textContent = "A difference of 0 means the same distribution, and 1 no overlap."
      + (state?.sample ? ` Large sides are sampled, to about ${count(state.sample, "step")}.` : "");
  });

  const empty = h(".empty");
  const error = h(".problem.error", { role: "alert", hidden: true });
  const content = pane(
    createSides(link),
    split("columns", 0.42,
      pane(table, note),
      split("rows", 0.56,
        pane(h(".row", {}, across.element, h("span.muted", {}, "Click a line to open that step.")), fills(trajectories.element), textOnly),
        distributions.element)),
    h(".row", {}, code));
  content.hidden = true;
  link.watch("controls", (state) => {
    if (!state) return;
    content.hidden = !state.ready;
    empty.hidden = state.ready || Boolean(state.error);
    empty.textContent = `Nothing to compare yet. ${state.hint}`;
    error.hidden = !state.error;
    error.textContent = state.error;
  });
  return pane(createControls(link), error, empty, content);
}
