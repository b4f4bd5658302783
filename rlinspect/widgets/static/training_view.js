import { button, count, h, picker, textBox } from "./dom.js";
import { fills, needsKernel, pane, split } from "./layout.js";
import { createPlot } from "./plot.js";
import { frameTable } from "./table.js";

/** @param {Link<TrainingView>} link */
function createIteration(link) {
  const heading = h("b");
  const findings = h(".stack");
  const select = button("", () => link.send("select"));
  const batch = button("", () => link.send("batch"));
  const note = h("span.muted");
  const hint = h(".empty", {}, "Click an iteration to see its episodes and batches.");
  const content = pane(
    h(".row", {}, heading, select, batch, note),
    findings,
    frameTable(link.child("episodes"), { noun: "episode", placeholder: "Filter, such as length < 20", followKeys: false }));
  link.watch("iteration", (state) => {
    hint.hidden = Boolean(state);
    content.hidden = !state;
    if (!state) return;
    heading.textContent = `Iteration ${state.number}`;
    select.textContent = state.episodes ? `Select its ${count(state.episodes, "episode")}` : "No episode is held";
    select.disabled = !state.episodes;
    batch.textContent = ["No batch is held", "Open its batch"][state.batches] ?? `Open its ${state.batches} batches`;
    batch.disabled = !state.batches;
    note.textContent = state.listed < state.episodes ? `The first ${count(state.listed, "episode")} are listed.` : "";
    findings.hidden = !state.findings.length;
    findings.replaceChildren(...state.findings.map(([severity, title]) => h(`.problem.${severity}`, {}, title)));
  });
  return needsKernel(pane(hint, content));
}

/** @param {Link<TrainingView>} link */
export function build(link) {
  const plot = createPlot(link, "Returns and metrics over training", {
    plotly_click: ({ points: [point] }) => link.send("pick", { iteration: point.x }),
  });
  const add = picker("Add", (name) => name && link.send("add", { name }));
  const remove = picker("Remove", (name) => name && link.send("remove", { name }));
  const figure = textBox(".figure", "A figure to add", (name) => link.send("add", { name }), {
    placeholder: "or type max.reward",
  });
  const empty = h(".empty");
  link.watch("panels", (state) => {
    if (!state) return;
    add.show([["", "choose"], ...state.others], "");
    remove.show([["", "choose"], ...state.shown], "");
    empty.hidden = !state.empty;
    empty.textContent = state.empty;
    plot.show(state.figure);
  });
  return pane(
    needsKernel(h(".row", {}, add.element, figure, remove.element)),
    split("columns", 0.55, pane(empty, fills(plot.element)), createIteration(link)));
}
