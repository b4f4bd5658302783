// The open episode. The cursor moves here; the kernel is asked only for pictures and far-off steps.

import { count, h, picker } from "./dom.js";
import { refill } from "./keyboard.js";
import { createPlayback } from "./playback.js";
import { createPlot } from "./plot.js";
import { oneAtATime } from "./requests.js";
import { createTree, readValues } from "./step_tree.js";
import { createWhatIf } from "./what_if_panel.js";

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
  let pictures = [];

  const heading = h(".row");
  const playback = createPlayback(link, () => {
    showStep();
    fetchValues();
    fetchPicture();
  });
  const steps = h(".stack");
  const whatIf = createWhatIf(link.child("what_if"), playback, (branching) => { steps.hidden = branching; });

  const plot = createPlot(link, "The episode's values over time", {
    plotly_afterplot: () => playback.markIn(plot),
    plotly_click: ({ points: [point] }) => playback.move(Math.round(point.x)),
    plotly_relayout: (change) => {
      if ("xaxis.range[0]" in change) link.send("zoom", { span: [change["xaxis.range[0]"], change["xaxis.range[1]"]] });
      else if (change["xaxis.autorange"] || change["xaxis.range"]) link.send("zoom");
    },
  });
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
  steps.append(playback.element, whatIf.explanation,
    h(".episode", {}, h(".stack", {}, chooser, plot.element), h(".at-cursor", {}, pictureBox, tree.element)));
  const content = h(".stack", {}, h(".row.apart", {}, heading, whatIf.buttons), whatIf.code, steps, whatIf.branch);

  const covered = () => values?.opening === episode.opening && playback.time >= values.first && playback.time <= (values.last ?? Infinity);
  const pictured = () => !pictures.length || (picture?.time === playback.time && picture.source === source);
  const fetchValues = oneAtATime(() => episode && !covered() && link.send("values", { time: playback.time }));
  const fetchPicture = oneAtATime(() => episode && !pictured() && link.send("picture", { time: playback.time, source }));

  function showStep() {
    playback.markIn(plot);
    // Until they arrive, another step's values must not pass for this one's.
    tree.element.classList.toggle("rli-stale", !covered());
    image.classList.toggle("rli-stale", !playback.playing && !pictured());
    if (covered()) tree.show(values, playback.time, episode);
  }

  link.watch("episode", (state) => {
    playback.pause();
    episode = state;
    empty.hidden = Boolean(state) || !remark.hidden;
    content.hidden = !state;
    if (!state) return;
    heading.replaceChildren(h("strong", {}, "Episode"), h("code", {}, state.id), h("span.muted", {}, state.facts.join(" · ")));
    playback.show(state);
    showStep();
  });
  link.watch("pictures", (names) => {
    // Frames that were drawn after the fact come first, and are shown at once.
    if (names?.[0] !== pictures[0]) source = names?.[0];
    pictures = names ?? [];
    pictureBox.hidden = !pictures.length;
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
    sources.show(pictures, source);
    image.style.visibility = state.url ? "" : "hidden";
    if (state.url) image.src = state.url;
    caption.textContent = `step ${state.time}; ${state.note}`;
    showStep();
  });

  return h(".panel", {}, empty, remark, content);
}
