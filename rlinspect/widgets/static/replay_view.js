import { button, count, grouped, h, picker, settingBox, textBox } from "./dom.js";
import { fills, pane, split } from "./layout.js";
import { createPlot } from "./plot.js";
import { withRowPanel } from "./row_panel.js";
import { createTable } from "./table.js";

const PLOTS = {
  reward: "Rows by reward",
  fill: "How full the buffer is",
  age: "Rows by age",
  priority: "Rows by priority",
  sampled: "Rows by times sampled",
};

/** @param {Link<ReplayView>} link */
function createSettings(link) {
  const fill = h("b.fact");
  // A half-typed capacity would evict most of the buffer.
  const onEnter = { needsEnter: true, title: "Enter applies it" };
  const capacity = settingBox(".variable", "Capacity", (text) => link.send("resize", { text }), onEnter);
  const alpha = settingBox(".variable", "Alpha", (text) => link.send("alpha", { text }), onEnter);
  const enabled = h("input", {
    type: "checkbox",
    onchange: () => link.send("prioritize", { enabled: enabled.checked }),
  });
  const marks = { capacity: h("span.badge.waits", {}, "waiting"), alpha: h("span.badge.waits", {}, "waiting") };
  const prioritization = h("span.row", {},
    h("label.choice", {}, enabled, "Prioritized"), h("label.field", {}, "Alpha", alpha), marks.alpha);
  const uniform = h("span.muted", {}, "Samples uniformly");
  const pin = h("input", { type: "checkbox" });
  const add = button("", () => link.send("add", { pin: pin.checked }), {
    title: "Add a copy of what is selected in the Episodes view",
  });
  link.watch("controls", (state) => {
    if (!state) return;
    fill.textContent = state.waiting.includes("capacity") ? count(state.size, "step") : `${grouped(state.size)} of ${count(state.capacity, "step")}`;
    for (const [name, mark] of Object.entries(marks)) mark.style.visibility = state.waiting.includes(name) ? "" : "hidden";
    capacity.show(state.capacity);
    alpha.show(state.alpha);
    enabled.checked = state.alpha > 0;
    prioritization.hidden = state.alpha === null;
    uniform.hidden = !prioritization.hidden;
    add.textContent = `Add ${count(state.episodes, "selected episode")}`;
    add.disabled = pin.disabled = !state.episodes;
  });
  return h(".row.replay-settings", {}, fill, h("span.row", {}, h("label.field", {}, "Capacity", capacity), marks.capacity), prioritization, uniform,
    h("span.row.replay-end", {}, add, h("label.choice", {}, pin, "as pinned")));
}

/** @param {Link<ReplayView>} link */
function createPlots(link) {
  const events = {
    plotly_click: ({ points: [point] }) => point.customdata && link.send("filter", { query: point.customdata }),
  };
  const plots = Object.entries(PLOTS).map(([name, label]) => ({ name, plot: createPlot(link, label, events) }));
  const hint = h("span.muted");
  link.watch("plots", (state) => {
    if (!state) return;
    for (const { name, plot } of plots) plot.show(state.figures[name]);
    const undated = state.undated ? ` ${count(state.undated, "row")} came before attach, and have no age.` : "";
    hint.textContent = `Click a bar to list its rows, and an episode id to open its step. Double-click a dotted value to change it.${undated}`;
  });
  return pane(h(".replay-plots.fills", {}, ...plots.map(({ plot }) => fills(plot.element))), hint);
}

/** @param {Link<ReplayView>} link */
function createRows(link) {
  const table = createTable(link, {
    noun: "row",
    placeholder: "Filter, such as reward > 100 or times_sampled == 0",
    onpick: (key, mode) => link.send("pick", { key, mode }),
    onedit: (edit) => link.send("edit", edit),
    tools: [button("Select all", () => link.send("select_all"))],
  });
  table.element.classList.add("rli-replay-rows");
  table.element.addEventListener("click", (event) => {
    const cell = /** @type {Element} */ (event.target).closest("td:nth-child(2)");
    if (!cell || event.shiftKey || event.ctrlKey || event.metaKey) return;
    event.stopPropagation();
    const key = table.keyOf(cell.parentElement);
    link.send("pick", { key, mode: "only" });
    link.send("open", { key });
  }, { capture: true });
  return table.element;
}

/** @param {Link<ReplayView>} link */
function createActions(link) {
  let column = "reward";
  const summary = h("b.selected");
  const name = picker("Set", (picked) => { column = picked; });
  const set = () => link.send("set", { column, text: value.value });
  const value = textBox(".variable", "New value", set, { placeholder: "value" });
  const buttons = {
    open: button("Open step", () => link.send("open")),
    deselect: button("Deselect", () => link.send("deselect")),
    pin: button("Pin", () => link.send("pin", { pinned: true }), { title: "Never evict these rows' episodes" }),
    unpin: button("Unpin", () => link.send("pin", { pinned: false })),
    remove: button("Remove", () => link.send("remove"), { className: "rli-button rli-danger", title: "No later sample contains these steps" }),
  };
  const apply = button("Apply", set);
  link.watch("controls", (state) => {
    if (!state) return;
    summary.textContent = state.selected ? `${count(state.selected, "row")} selected` : "Nothing selected";
    name.show(state.settable, column);
    for (const each of [...Object.values(buttons), apply, value]) each.disabled = !state.selected;
  });
  return h(".row.bar", {}, summary, ...Object.values(buttons), h("span.row.replay-end", {}, name.element, value, apply));
}

/** @param {Link<ReplayView>} link */
function createHistory(link) {
  const undo = button("Undo", () => link.send("undo"), { title: "Take back the latest edit" });
  const outcome = h("span.muted", { role: "status" });
  const list = h("ul.replay-history.fills", { "aria-label": "Edits, the latest first", tabIndex: 0 });
  link.watch("history", (state) => {
    if (!state) return;
    undo.disabled = list.hidden = !state.edits.length;
    outcome.textContent = state.outcome || (state.edits.length ? "" : "Each edit appears here with its line of Python.");
    list.replaceChildren(
      ...state.edits.map(([code, told]) => h("li", {}, h("code", {}, code), h("span.muted.fact", {}, told))),
      ...(state.earlier ? [h("li.muted", {}, `and ${count(state.earlier, "earlier edit")}`)] : []));
  });
  return pane(h(".row", {}, h("b", {}, "History"), undo, outcome), list);
}

/** @param {Link<ReplayView>} link */
export function build(link) {
  const empty = h(".empty", {}, "The replay buffer has no rows. Train, add the selected episodes, or run ",
    h("code", {}, "ins.replay.add(data)"), ".");
  const [rows, actions, plots] = [createRows(link), createActions(link), createPlots(link)];
  link.watch("plots", (state) => {
    rows.hidden = actions.hidden = plots.hidden = !state?.rows;
    empty.hidden = !rows.hidden;
  });
  const edited = split("rows", 0.8, pane(empty, rows, actions), createHistory(link));
  return pane(createSettings(link), withRowPanel(link.child("panel"), { rows: edited, share: 0.62, plots }));
}
