import { button, count, h, picker, primaryButton, textBox } from "./dom.js";
import { createEpisodePanel } from "./episode_panel.js";
import { fills, needsKernel, pane, split } from "./layout.js";
import { createPlot } from "./plot.js";
import { createTable } from "./table.js";

const MARKS = {
  type: "scatter",
  mode: "markers",
  name: "selected",
  uid: "selected",
  hoverinfo: "skip",
  showlegend: false,
  marker: { symbol: "circle-open", size: 11, color: "#d1495b", line: { width: 2 } },
};

/** @param {Link<EpisodesView>} link */
function createTrials(link) {
  const trial = picker("Trial", (id) => link.send("trial", { trial: id }));
  const element = h(".row.trials", {}, trial.element);
  link.watch("trials", (state) => {
    element.hidden = !state?.trials.length;
    if (!state) return;
    const options = state.trials.map(({ id, name, hyperparameters }) => [id, hyperparameters ? `${hyperparameters} (${name})` : name]);
    trial.show([["", `all ${count(state.trials.length, "trial")}`], ...options], state.chosen);
  });
  return element;
}

/** @param {Link<EpisodesView>} link */
function createOverview(link) {
  let figure = null;
  let marks = null;
  const metric = picker("Plot", (name) => link.send("metric", { name }));
  const plot = createPlot(link, "Episodes over training", {
    plotly_click: ({ points: [point], event }) => {
      const mode = event.ctrlKey || event.metaKey || event.shiftKey || event.key === " " ? "toggle" : "only";
      if (point.customdata !== undefined) link.send("pick", { key: point.customdata, mode, reveal: true });
    },
    plotly_selected: (selection) => {
      if (!selection?.range) return;
      const { x, y } = selection.range;
      link.send("box", { x, y, traces: plot.visible().map(({ uid }) => uid) });
      plot.clearBox();
    },
  });
  const draw = () => figure && plot.show({ ...figure, data: [...figure.data, { ...MARKS, ...marks }] });
  link.watch("marks", (state) => {
    marks = state?.x.bdata ? state : { x: [], y: [] };
    draw();
  });
  link.watch("overview", (state) => {
    if (!state) return;
    metric.show(state.metrics, state.metric);
    figure = state.figure;
    draw();
  });
  const typed = textBox(".figure", "A figure to plot", (name) => link.send("metric", { name }), {
    placeholder: "or type max.reward",
  });
  return pane(h(".row", {}, metric.element, needsKernel(typed)), createTrials(link), fills(plot.element));
}

/** @param {Link<EpisodesView>} link */
function createEpisodeTable(link) {
  const relist = button("", () => link.send("relist"), { hidden: true });
  const table = createTable(link, {
    noun: "episode",
    placeholder: "Filter, such as length > 100",
    onpick: (key, mode) => link.send("pick", { key, mode }),
    tools: [relist, button("Select all", () => link.send("select_all"))],
  });
  link.watch("waiting", (waiting) => {
    relist.hidden = !waiting;
    relist.textContent = `Sort in ${count(waiting ?? 0, "new episode")}`;
  });
  return table.element;
}

/** @param {Link<EpisodesView>} link */
function createExportBar(link) {
  let typed = false;
  const exporter = primaryButton("Export to", () => {
    link.send("export", { name: name.value, typed });
    // From now on the name is only a suggestion, which overwrites nothing of the user's.
    typed = false;
  });
  const kind = picker("As", (picked) => {
    typed = false;
    link.send("export_kind", { kind: picked });
  });
  const name = textBox(".variable", "Variable name", () => exporter.click(), { oninput: () => { typed = true; } });
  const buttons = [
    button("Clear", () => link.send("clear")),
    button("Pin", () => link.send("pin", { pinned: true }), { title: "Never evict the selected episodes" }),
    button("Unpin", () => link.send("pin", { pinned: false })),
    exporter,
  ];
  const summary = h("b.selected");
  const code = h("code");
  const result = h("span.muted");
  link.watch("export", (state) => {
    if (!state) return;
    summary.textContent = state.episodes
      ? `${count(state.episodes, "episode")} selected, ${count(state.steps, "step")}`
      : "Nothing selected";
    for (const each of buttons) each.disabled = !state.episodes;
    if (!typed) name.value = state.name;
    kind.show(state.kinds, state.kind);
    name.setAttribute("aria-label", { table: "Variable name", minari: "Dataset id" }[state.kind] ?? "File name");
    code.hidden = result.hidden = !state.code;
    code.textContent = state.code;
    result.textContent = state.result;
  });
  return needsKernel(h(".row.bar.export", {}, summary, ...buttons, name, kind.element, code, result));
}

/** @param {Link<EpisodesView>} link */
export function build(link) {
  const empty = h(".empty");
  const content = pane(
    split("columns", 0.36,
      split("rows", 0.42, createOverview(link), createEpisodeTable(link)),
      createEpisodePanel(link.child("panel"))),
    createExportBar(link));
  link.watch("overview", (state) => {
    content.hidden = !state || Boolean(state.empty);
    empty.hidden = !state?.empty;
    empty.textContent = state?.empty ?? "";
  });
  return pane(empty, content);
}
