// The open episode. The cursor moves here; the kernel is asked only for pictures and far-off steps.

import { count, h, picker } from "./dom.js";
import { refill } from "./keyboard.js";
import { fills, needsKernel, pane, split } from "./layout.js";
import { createPlayback } from "./playback.js";
import { createPlot } from "./plot.js";
import { oneAtATime } from "./requests.js";
import { createTree, readValues } from "./step_tree.js";
import { createWhatIf } from "./what_if_panel.js";

function checkbox(text, checked, onchange) {
  return h("label.choice", {}, h("input", { type: "checkbox", checked, onchange: (e) => onchange(e.target.checked) }), text);
}

/**
 * @param {Link<EpisodePanel>} link
 * @param {HTMLElement[]} [tools] More buttons for its top.
 */
export function createEpisodePanel(link, tools = []) {
  /** @type {OpenEpisode} */
  let episode = null;
  /** @type {ReturnType<typeof readValues>} */
  let values = null;
  /** @type {Picture} */
  let picture = null;
  let source = null;
  let pictures = [];

  const heading = h(".row.episode-heading");
  const agents = h(".row.agents");
  const playback = createPlayback(link, () => {
    showStep();
    fetchValues();
    fetchPicture();
  });
  const steps = pane();
  const whatIf = createWhatIf(link.child("what_if"), playback, (branching) => {
    for (const each of [steps, ...tools]) each.hidden = branching;
  });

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
  const chooser = needsKernel(h("details", {}, h("summary", {}, "Choose what to plot ", plotted), choices));
  const constants = h(".constants.muted");

  const image = h("img.fills", { alt: "The picture at this step" });
  // Scaling a large frame down by whole pixels would drop its thin lines.
  image.onload = () => image.classList.toggle("rli-pixels", image.naturalWidth < image.clientWidth);
  const caption = h("span.muted");
  const sources = picker("Picture", (name) => {
    source = name;
    fetchPicture();
  });
  const pictureBox = h(".picture.stack", {}, image, h(".row.caption", {}, sources.element, caption));
  const tree = createTree();

  const empty = h(".empty", {}, "Click an episode in the table or the plot to step through it. Drag a box in the plot to select several.");
  const remark = h(".remark");
  steps.append(playback.element, agents, split("columns", 0.52,
    pane(whatIf.explanation, chooser, constants, fills(plot.element)),
    split("rows", 0.56, pictureBox, tree.element)));
  const content = pane(whatIf.code, steps, whatIf.branch);
  // The buttons wrap as one, so that a narrow pane leaves the heading a whole line.
  const top = h(".row.apart", {}, heading, h(".row", {}, whatIf.buttons, ...tools));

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

  function showAgents(drawn) {
    agents.hidden = !episode.agents.length;
    const undrawn = episode.agent_count - drawn.length;
    refill(agents, [
      ...(undrawn ? [h("span.muted", {}, `${count(undrawn, "agent")} not drawn`)] : []),
      ...episode.agents.map(({ name, color, episode_return: paid }, index) => {
        const chip = checkbox(`${name}: return ${paid}`, drawn.includes(index), (shown) => link.send("agent", { index, shown }));
        chip.style.borderColor = color;
        needsKernel(chip.firstChild);
        return chip;
      }),
    ]);
  }

  link.watch("episode", (state) => {
    const grown = state?.grown && state.id === episode?.id;
    if (!grown) playback.pause();
    episode = state;
    empty.hidden = Boolean(state) || !remark.hidden;
    content.hidden = heading.hidden = !state;
    top.hidden = !state && !tools.length;
    if (!state) return;
    heading.replaceChildren(h("strong", {}, "Episode"), h("code", { title: state.id }, state.short_id), h("span.muted", {}, state.facts.join(" · ")));
    playback.show(grown ? { ...state, cursor: playback.time } : state);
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
    plotted.textContent = `${drawn.length} of ${count(state.channels.length, "column")}`;
    const { constants: fixed, undrawn } = state.figure.layout.meta;
    const listed = Object.entries(fixed).flatMap(([name, [rounded, exact]], index) =>
      [index ? ", " : "At every step: ", h("span", { title: exact }, `${name} = ${rounded}`)]);
    constants.replaceChildren(...listed, [
      listed.length && ".",
      drawn.some((name) => name.startsWith("now.")) && "Dotted lines are today's policy.",
      undrawn && `${count(undrawn, "more line")} would not fit.`,
    ].filter(Boolean).join(" "));
    constants.hidden = !constants.textContent;
    showAgents(state.agents);
    refill(choices, state.channels.map(([name, on]) => checkbox(name, on, (shown) => link.send("tick", { name, shown }))));
  });
  link.watch("values", (state) => {
    values = state && readValues(state);
    if (!episode) return;
    showStep();
    // An episode that has grown comes with the step that the kernel last knew of.
    if (episode.grown) fetchValues();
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
    sources.element.hidden = pictures.length < 2;
    showStep();
    if (episode.grown) fetchPicture();
  });

  return h(".panel.stack.fills", {}, empty, top, remark, content);
}
