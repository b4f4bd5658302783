import { button, h, picker } from "./dom.js";
import { fills, pane, split } from "./layout.js";
import { createPlot } from "./plot.js";
import { withRowPanel } from "./row_panel.js";
import { frameTable } from "./table.js";

/** @param {Link<BatchesView>} link */
export function build(link) {
  /** @type {BatchChoices} */
  let choices = null;
  const batch = picker("Batch", (number) => link.send("batch", { number }));
  const module = picker("Module", (index) => link.send("module", { index }));
  const newest = button("Newest", () => link.send("batch", { number: choices.batches[0][0] }));
  const counts = h("span.muted");
  const hint = h("span.muted");

  /** @type {(part: "distribution" | "history" | "values", label: string, events?: object) => HTMLElement} */
  const plot = (part, label, events) => {
    const made = createPlot(link, label, events);
    link.watch(part, made.show);
    return fills(made.element);
  };
  const open = ({ points: [point] }) => link.child("rows").send("pick", { key: point.customdata });

  const empty = h(".empty", {}, "No batches yet. They appear after a train step in which the learner updates.");
  const columns = frameTable(link.child("columns"), {
    noun: "column",
    placeholder: "Filter, such as non_finite > 0",
    tools: [h("span.muted", {}, "Click one to plot it. Figures cover the rows that are steps.")],
  });
  const rows = frameTable(link.child("rows"), {
    noun: "row",
    placeholder: "Filter, such as kind == 'step' and rewards < 0",
    followKeys: false,
    tools: [hint],
  });
  const content = pane(
    h(".row", {}, batch.element, newest, module.element, counts),
    withRowPanel(link.child("panel"), {
      rows: split("rows", 0.5, columns, rows),
      share: 0.66,
      aside: [columns],
      plots: pane(
        plot("distribution", "The column's distribution in this batch"),
        plot("history", "The column over training"),
        plot("values", "Value estimates against their targets", { plotly_click: open })),
    }));

  link.watch("choices", (state) => {
    choices = state;
    empty.hidden = Boolean(state);
    content.hidden = !state;
    if (!state) return;
    batch.show(state.batches, state.batch);
    module.show(state.modules.map((name, index) => [index, name]), state.module);
    newest.disabled = state.batch === state.batches[0][0];
    counts.textContent = state.rows;
    hint.textContent = state.traced
      ? "Click one to open its step. Grey rows bootstrap or pad."
      : "These came ready-made, so they name no recorded step.";
  });
  return pane(empty, content);
}
