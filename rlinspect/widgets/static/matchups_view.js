import { count, h, settingBox } from "./dom.js";
import { refill } from "./keyboard.js";

/** @param {Link<MatchupsView>} link */
export function build(link) {
  const filter = settingBox(".filter", "Which games", (query) => link.send("filter", { query }), {
    type: "search",
    placeholder: "Which games, such as iteration > 20 and phase == 'train'",
  });
  const table = h("table.matrix");
  const hint = h("span.muted");

  /** @type {(modules: string[], row: number, column: number, result: number[]) => HTMLElement} */
  const cell = (modules, row, column, [wins, draws, losses]) => {
    const games = wins + draws + losses;
    const lead = (wins - losses) / games;
    const element = h("button.result", {
      type: "button",
      "aria-label": `${modules[row]} against ${modules[column]}: ${wins} won, ${draws} drawn, ${losses} lost`,
      title: `Open the ${count(games, "game")}`,
      onclick: () => link.send("games", { row, column }),
    }, h("b", {}, `${Math.round(100 * wins / games)}%`), h("span", {}, `${wins}–${draws}–${losses}`));
    element.style.background = `rgb(${lead > 0 ? "59 130 214" : "232 131 58"} / ${8 + 50 * Math.abs(lead)}%)`;
    return element;
  };

  link.watch("matrix", (state) => {
    if (!state) return;
    const { modules, cells, hidden } = state;
    filter.show(state.query);
    table.hidden = !modules.length;
    hint.textContent = modules.length
      ? "Each cell has the share of games that the row's module won against the column's, and its wins, draws and losses. "
        + `Click one to open its games.${hidden ? ` The ${count(hidden, "module")} with the fewest games are only in episodes.matchups().` : ""}`
      : "No two modules have met in these finished episodes.";
    refill(table, [
      h("tr", {}, h("th.muted", {}, "against"), ...modules.map((name) => h("th", { scope: "col" }, name))),
      ...cells.map((results, row) => h("tr", {}, h("th", { scope: "row" }, modules[row]),
        ...results.map((result, column) => h("td", {}, result && cell(modules, row, column, result))))),
    ]);
  });
  return h(".stack.fills", {}, h(".row", {}, filter), hint, h(".fills", {}, table));
}
