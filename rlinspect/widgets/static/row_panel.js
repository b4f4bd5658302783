// A table of rows beside some plots. An opened row's episode takes the place of the plots.

import { button } from "./dom.js";
import { createEpisodePanel } from "./episode_panel.js";
import { pane, split } from "./layout.js";

const SHARE_BESIDE_EPISODE = 0.37;

/**
 * @param {Link<RowPanel>} link
 * @param {object} parts
 * @param {HTMLElement} parts.rows
 * @param {number} parts.share That of `rows` beside the plots.
 * @param {HTMLElement} parts.plots
 * @param {HTMLElement[]} [parts.aside] What else gives way to an episode.
 */
export function withRowPanel(link, { rows, share, plots, aside = [] }) {
  const panel = createEpisodePanel(link, [
    button("In Episodes", () => link.send("among_episodes"), { title: "Select it in the Episodes view" }),
    button("Close", () => link.send("close"), { title: "Bring the plots back" }),
  ]);
  const usual = pane(plots);
  const element = split("columns", share, rows, pane(usual, panel));
  const has = { episode: false, remark: false };
  panel.hidden = true;
  for (const part of /** @type {const} */ (["episode", "remark"])) {
    link.watch(part, (state) => {
      has[part] = Boolean(state);
      const open = has.episode || has.remark;
      if (open === !panel.hidden) return;
      panel.hidden = !open;
      for (const each of [usual, ...aside]) each.hidden = open;
      element.setShare(open ? SHARE_BESIDE_EPISODE : share);
    });
  }
  return element;
}
