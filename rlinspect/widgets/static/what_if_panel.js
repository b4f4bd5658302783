// The buttons of the open step: Render, Explain and Branch here.

import { createBranchPanel } from "./branch_panel.js";
import { button, h, picker } from "./dom.js";
import { createPlot } from "./plot.js";

/** @param {Link<WhatIfPanel>} link */
function createExplanation(link) {
  let t = 0;
  const title = h("strong");
  const target = picker("Explain the", (name) => link.send("explain", { t, target: name }));
  const bars = createPlot(link, "Each input's share");
  const images = h(".row");
  const element = h(".stack.explanation", {},
    h(".row", {}, title, target.element, button("Hide", () => link.send("hide"))),
    h(".muted.caption", {}, "Blue raises it, and orange lowers it, against an observation of zeros."),
    bars.element, images);
  link.watch("explanation", (state) => {
    element.hidden = !state;
    if (!state) return;
    t = state.t;
    title.textContent = `Step ${t}`;
    target.show(["action", "value"], state.target);
    bars.show(state.bars);
    images.hidden = !state.images.length;
    images.replaceChildren(...state.images.map(([name, src]) =>
      h(".picture.stack", {}, h("img", { src, alt: `Each pixel's share in ${name}` }), h("span.muted", {}, name))));
  });
  return element;
}

/** @param {Link<WhatIfPanel>} link */
export function createWhatIf(link, playback, onbranch) {
  /** @type {Offer} */
  let offer = null;
  // The cursor can stand past the last action.
  const step = () => Math.min(playback.time, offer.last);
  const named = {
    render: button("Render", () => link.send("render", { t: playback.time })),
    explain: button("Explain", () => link.send("explain", { t: step() })),
    branch: button("Branch here", () => {
      playback.pause();
      link.send("branch", { t: step() });
    }),
  };
  for (const [name, each] of Object.entries(named)) {
    each.onpointerenter = each.onfocus = () => { each.title = offer.buttons[name].replace("{t}", String(step())); };
  }
  const buttons = h(".row", {}, ...Object.values(named));
  const line = h("code");
  const code = h(".row", {}, line);
  link.watch("offer", (state) => {
    offer = state;
    for (const [name, each] of Object.entries(named)) each.hidden = !state?.buttons[name];
  });
  link.watch("code", (text) => {
    code.hidden = !text;
    line.textContent = text ?? "";
  });
  // Most episodes are never branched, so its panel is made when the first is.
  const branch = h(".fills.stack", { hidden: true });
  link.child("branch").watch("branch", (state) => {
    branch.hidden = !state;
    buttons.hidden = Boolean(state);
    onbranch(Boolean(state));
    if (state && !branch.firstChild) createBranchPanel(link.child("branch"), branch);
  });
  return { buttons, code, explanation: createExplanation(link), branch };
}
