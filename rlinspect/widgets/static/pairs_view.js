import { h, picker } from "./dom.js";
import { pane, split } from "./layout.js";
import { createPairPanel } from "./pair_panel.js";
import { frameTable } from "./table.js";

/** @param {Link<PairsView>} link */
export function build(link) {
  let chosen = [];
  const pickers = ["Compare", "with"].map((label, side) =>
    picker(label, (index) => link.send("choose", { chosen: chosen.map((own, i) => (i === side ? index : own)) })));
  const verdict = h("b");
  const code = h("code");
  const table = frameTable(link.child("seeds"), { noun: "seed", placeholder: "Filter, such as difference < 0" });
  link.watch("sides", (state) => {
    if (!state) return;
    chosen = state.chosen;
    pickers.forEach((each, side) => each.show(state.trials, chosen[side]));
    verdict.textContent = state.verdict;
    code.textContent = state.code;
  });
  return split("columns", 0.42,
    pane(h(".row", {}, ...pickers.map((each) => each.element)), verdict, table, code),
    createPairPanel(link.child("pair")));
}
