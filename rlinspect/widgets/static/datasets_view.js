import { button, count, h } from "./dom.js";
import { createEpisodePanel } from "./episode_panel.js";
import { createTable } from "./table.js";

function createList(link, part, options) {
  const send = (request, args) => link.send(part, { request, ...args });
  const table = createTable(send, { multiple: false, ...options });
  link.watch(part, (state) => table.show(state));
  return table.element;
}

export function build(link) {
  const working = h("span.muted", { hidden: true, role: "status" }, "Working…");
  const change = async (action, args) => {
    working.hidden = false;
    await link.send(action, args);
    working.hidden = true;
  };
  const add = () => change("add", { path: path.value });
  const path = h("input.filter", {
    placeholder: "File, folder or glob, such as data/d.json",
    spellcheck: false,
    "aria-label": "Path of a dataset to add",
    onkeydown: (event) => { if (event.key === "Enter") add(); },
  });
  const addSelection = button("", () => change("add_selection"), {
    title: "Train on the episodes that are selected in the Episodes tab",
  });
  const remove = button("Remove dataset", () => change("remove"), {
    title: "Stop training on this dataset. Its files stay. The last dataset cannot be removed.",
  });
  const chosen = h("b.dataset-name");
  const hint = h(".empty", {}, "Click a dataset to see its episodes, or to remove it.");
  const opened = h(".stack", {},
    h(".row.bar", {}, chosen, remove),
    createList(link, "episodes", { noun: "episode", placeholder: "Filter, such as episode_return > 100" }),
    createEpisodePanel(link));
  const content = h(".stack", {},
    h(".row.bar", {}, path, button("Add", add, { className: "rli-button rli-primary" }), addSelection, working),
    createList(link, "sources", { noun: "dataset", placeholder: "Filter, such as origin == 'added'" }),
    hint,
    opened);
  const reason = h("p");
  const problem = h(".empty", {}, reason, button("Try again", () => link.send("retry")));
  link.watch("state", (state) => {
    content.hidden = !state || Boolean(state.problem);
    problem.hidden = !state?.problem;
    if (!state) return;
    reason.textContent = state.problem;
    addSelection.hidden = !state.selected;
    addSelection.textContent = `Add ${count(state.selected, "selected episode")}`;
    opened.hidden = !state.chosen;
    hint.hidden = !opened.hidden;
    chosen.textContent = state.chosen ?? "";
    remove.disabled = !state.removable;
  });
  return h("div", {}, problem, content);
}
