// The open episode. The cursor moves here; the kernel is asked only for pictures and far-off steps.

import { button, count, h, movingButton, picker } from "./dom.js";
import { refill } from "./keyboard.js";
import { createPlot } from "./plot.js";
import { oneAtATime } from "./requests.js";
import { createTree, readValues } from "./step_tree.js";

const STEPS_PER_SECOND = 20;

function checkbox(text, checked, onchange) {
  return h("label.choice", {}, h("input", { type: "checkbox", checked, onchange: (e) => onchange(e.target.checked) }), text);
}

/** @param {Link<EpisodePanel>} link */
export function createEpisodePanel(link) {
  /** @type {OpenEpisode} */
  let episode = null;
  /** @type {ReturnType<typeof readValues>} */
  let values = null;
  /** @type {Picture} */
  let picture = null;
  let source = null;
  let time = 0;
  let timer = null;

  const heading = h(".row");
  const slider = h("input.slider", { type: "range", step: 1, "aria-label": "Step", oninput: () => move(Number(slider.value)) });
  const position = h("b.position");
  const play = button("Play", () => (timer ? pause() : start()), { className: "rli-button rli-play" });
  const controls = h(".row", {}, play,
    movingButton("‹", "Previous step", () => move(time - 1)),
    movingButton("›", "Next step", () => move(time + 1)),
    slider, position);

  const cursor = h(".cursor");
  const plot = createPlot(link, "The episode's values over time", {
    plotly_afterplot: placeCursor,
    plotly_click: ({ points: [point] }) => move(Math.round(point.x)),
    plotly_relayout: (change) => {
      if ("xaxis.range[0]" in change) link.send("zoom", { span: [change["xaxis.range[0]"], change["xaxis.range[1]"]] });
      else if (change["xaxis.autorange"] || change["xaxis.range"]) link.send("zoom");
    },
  });
  plot.element.append(cursor);
  const choices = h(".choices");
  const plotted = h("span.muted");
  const chooser = h("details", {}, h("summary", {}, "Choose what to plot ", plotted), choices);

  const image = h("img", { alt: "The picture at this step" });
  const caption = h("span.muted");
  const sources = picker("Picture", (name) => {
    source = name;
    fetchPicture();
  });
  const pictureBox = h(".picture.stack", {}, image, h(".row", {}, sources.element, caption));
  const tree = createTree();

  const empty = h(".empty", {}, "Click an episode to step through it.");
  const remark = h(".remark");
  const content = h(".stack", {}, heading, controls,
    h(".episode", {}, h(".stack", {}, chooser, plot.element), h(".at-cursor", {}, pictureBox, tree.element)));

  const covered = () => values?.opening === episode.opening && time >= values.first && time <= (values.last ?? Infinity);
  const pictured = () => !episode.pictures.length || (picture?.time === time && picture.source === source);
  const fetchValues = oneAtATime(() => episode && !covered() && link.send("values", { time }));
  const fetchPicture = oneAtATime(() => episode && !pictured() && link.send("picture", { time, source }));

  function placeCursor() {
    const area = plot.area();
    if (!area?.x) return;
    const x = area.x.l2p(time);
    cursor.hidden = !(x >= 0 && x <= area.w);
    Object.assign(cursor.style, { left: `${area.l + x}px`, top: `${area.t}px`, height: `${area.h}px` });
  }

  function showStep() {
    slider.valueAsNumber = time;
    position.textContent = `step ${time} of ${episode.last}`;
    placeCursor();
    // Until they arrive, another step's values must not pass for this one's.
    tree.element.classList.toggle("rli-stale", !covered());
    image.classList.toggle("rli-stale", !timer && !pictured());
    if (covered()) tree.show(values, time, episode);
  }

  function move(to) {
    time = Math.min(Math.max(to, episode.first), episode.last);
    showStep();
    fetchValues();
    fetchPicture();
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  }

  function start() {
    play.textContent = "Pause";
    timer = setInterval(() => (time < episode.last ? move(time + 1) : pause()), 1000 / STEPS_PER_SECOND);
    if (time === episode.last) move(episode.first);
  }

  link.onClose(pause);
  link.watch("episode", (state) => {
    pause();
    episode = state;
    empty.hidden = Boolean(state) || !remark.hidden;
    content.hidden = !state;
    if (!state) return;
    heading.replaceChildren(h("strong", {}, "Episode"), h("code", {}, state.id), h("span.muted", {}, state.facts.join(" · ")));
    Object.assign(slider, { min: state.first, max: state.last });
    pictureBox.hidden = !state.pictures.length;
    time = state.cursor;
    showStep();
  });
  link.watch("remark", (state) => {
    remark.hidden = !state;
    empty.hidden = Boolean(state || episode);
    if (!state) return;
    remark.replaceChildren(state.detail
      ? h(`details.problem.${state.kind}`, { open: state.alone }, h("summary", {}, state.headline), h("pre", {}, state.detail))
      : h(`.problem.${state.kind}`, {}, state.headline));
  });
  link.watch("figure", (state) => {
    if (!state || !episode) return;
    plot.show(state.figure);
    const drawn = state.channels.filter(([, on]) => on).map(([name]) => name);
    const dotted = drawn.some((name) => name.startsWith("now.")) ? "; dotted lines are today's policy" : "";
    plotted.textContent = `${drawn.length} of ${count(state.channels.length, "column")} shown${dotted}`;
    const agents = episode.agents[0] === null ? [] : episode.agents;
    refill(choices, [
      ...agents.map((name, index) =>
        checkbox(`agent ${name}`, state.agents.includes(index), (shown) => link.send("agent", { index, shown }))),
      ...state.channels.map(([name, on]) => checkbox(name, on, (shown) => link.send("tick", { name, shown }))),
    ]);
  });
  link.watch("values", (state) => {
    values = state && readValues(state);
    if (episode) showStep();
  });
  link.watch("picture", (state) => {
    const asked = picture?.opening === state?.opening;
    picture = state;
    if (!state || !episode) return;
    if (!asked) source = state.source;
    sources.show(episode.pictures, source);
    image.style.visibility = state.url ? "" : "hidden";
    if (state.url) image.src = state.url;
    caption.textContent = `step ${state.time}; ${state.note}`;
    showStep();
  });

  return h(".panel", {}, empty, remark, content);
}
