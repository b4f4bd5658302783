// Two episodes side by side, on one cursor.

import { button, h, picker } from "./dom.js";
import { fills, pane, split } from "./layout.js";
import { createPlayback } from "./playback.js";
import { createPlot } from "./plot.js";
import { oneAtATime } from "./requests.js";

function createCard() {
  const name = h("strong");
  const summary = h("span.muted");
  const image = h("img.fills", { alt: "The picture at this step" });
  const did = h("span.did");
  // Scaling a large frame down by whole pixels would drop its thin lines.
  image.onload = () => image.classList.toggle("rli-pixels", image.naturalHeight < image.clientHeight);
  return { name, summary, image, did, element: h(".card", {}, name, summary, image, did) };
}

/** @param {Link<PairPanel>} link */
export function createPairPanel(link) {
  /** @type {OpenPair} */
  let pair = null;
  /** @type {Moment} */
  let moment = null;
  const cards = [createCard(), createCard()];
  const fetchMoment = oneAtATime(() => pair && moment?.time !== playback.time && link.send("moment", { time: playback.time }));
  const showStep = () => {
    playback.markIn(plot);
    for (const card of cards) card.element.classList.toggle("rli-stale", !playback.playing && moment?.time !== playback.time);
  };
  const playback = createPlayback(link, () => {
    showStep();
    fetchMoment();
  });
  const plot = createPlot(link, "Both episodes over time", {
    plotly_afterplot: () => playback.markIn(plot),
    plotly_click: ({ points: [point] }) => playback.move(Math.round(point.x)),
  });
  const jump = button("", () => playback.move(pair.parts_at));
  const render = button("Render", () => link.send("render", { time: playback.time }));
  const column = picker("Draw", (name) => link.send("column", { name }));
  const agent = picker("Agent", (index) => link.send("agent", { index }));
  const cardRow = h(".cards", {}, ...cards.map((card) => card.element));
  const element = pane(playback.element,
    split("rows", 0.45, cardRow, pane(h(".row", {}, jump, render, column.element, agent.element), fills(plot.element))));

  link.watch("pair", (state) => {
    playback.pause();
    pair = state;
    element.hidden = !state;
    if (!state) return;
    playback.show(state);
    jump.disabled = state.parts_at === null;
    cards[1].element.hidden = jump.hidden = state.sides.length < 2;
    jump.textContent = jump.disabled ? "Their actions are alike" : `Jump to step ${state.parts_at}, where they part`;
    state.sides.forEach(([name, color, summary], side) => {
      cards[side].name.textContent = name;
      cards[side].summary.textContent = summary;
      cards[side].element.style.borderColor = color;
    });
    showStep();
  });
  link.watch("plot", (state) => {
    if (!state) return;
    plot.show(state.figure);
    column.show(state.columns, state.column);
    agent.show(state.agents, state.agent);
    agent.element.hidden = !state.agents.length;
  });
  link.watch("moment", (state) => {
    moment = state;
    if (!state) return;
    render.hidden = !state.render;
    cardRow.classList.toggle("rli-unpictured", !state.sides.some(([url]) => url));
    render.title = state.render ?? "";
    state.sides.forEach(([url, did, exactly], side) => {
      cards[side].image.hidden = !url;
      if (url) cards[side].image.src = url;
      Object.assign(cards[side].did, { textContent: did, title: exactly });
    });
    showStep();
  });
  return element;
}
