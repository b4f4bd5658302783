import { button, count, h, primaryButton, textBox } from "./dom.js";
import { createEpisodePanel } from "./episode_panel.js";
import { pane, split } from "./layout.js";
import { frameTable } from "./table.js";

/** @param {Link<DatasetsView>} link */
export function build(link) {
  const working = h("span.muted", { hidden: true, role: "status" }, "Working…");
  const change = async (action, args) => {
    working.hidden = false;
    await link.send(action, args);
    working.hidden = true;
  };
  const add = () => change("add", { path: path.value });
  const path = textBox(".filter", "Path of a dataset to add", add, {
    placeholder: "File, folder or glob, such as data/d.json",
  });
  const addSelection = button("", () => change("add_selection"), {
    title: "Train on the episodes that are selected in the Episodes tab",
  });
  const remove = button("Remove dataset", () => change("remove"), {
    className: "rli-button rli-danger",
    title: "Stop training on this dataset. Its files stay. The last dataset cannot be removed.",
  });
  const chosen = h("b.dataset-name");
  const hint = h(".empty", {}, "Click a dataset to see its episodes, or to remove it.");
  const opened = pane(
    h(".row.bar", {}, chosen, remove),
    frameTable(link.child("episodes"), { noun: "episode", placeholder: "Filter, such as episode_return > 100" }));
  const panel = createEpisodePanel(link.child("panel"));
  const content = pane(
    h(".row.bar", {}, path, primaryButton("Add", add), addSelection, working),
    split("columns", 0.42,
      split("rows", 0.36, frameTable(link.child("sources"), { noun: "dataset", placeholder: "Filter, such as origin == 'added'" }), opened),
      pane(hint, panel)));
  const reason = h("p");
  const problem = h(".empty", {}, reason, button("Try again", () => link.send("retry")));
  link.watch("state", (state) => {
    content.hidden = !state || Boolean(state.problem);
    problem.hidden = !state?.problem;
    if (!state) return;
    reason.textContent = state.problem;
    addSelection.hidden = !state.selected;
    addSelection.textContent = `Add ${count(state.selected, "selected episode")}`;
    opened.hidden = panel.hidden = !state.chosen;
    hint.hidden = !opened.hidden;
    chosen.textContent = state.chosen ?? "";
    remove.disabled = !state.removable;
  });
  return pane(problem, content);
}
