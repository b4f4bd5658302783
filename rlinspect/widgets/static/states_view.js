import { button, count, grouped, h, onLeave, picker, textBox } from "./dom.js";
import { fills, pane } from "./layout.js";
import { createPlot } from "./plot.js";
import { oneAtATime } from "./requests.js";

const SPANS = [0, 1, 5, 20, 100, 1000].map((span) => [span, span ? count(span, "iteration") : "all iterations"]);
// plotly offers a box only over a trace whose points can be selected.
const SELECTABLE = { type: "scatter", mode: "markers", x: [null], y: [null], hoverinfo: "skip" };

/** @param {Link<StatesView>} link */
function createPickers(link) {
  const choose = (role, label) => picker(label, (name) => link.send("choose", { role, name }));
  const [x, y, color] = [choose("x", "Across"), choose("y", "Up"), choose("color", "Colour")];
  const agent = picker("Agent", (code) => link.send("agent", { code }));
  link.watch("controls", (state) => {
    if (!state) return;
    x.show(state.axes, state.x);
    y.show(state.axes, state.y);
    color.show(state.colors, state.color);
    agent.show(state.agents, state.agent);
    agent.element.hidden = !state.agents.length;
  });
  return h(".row", {}, ...[x, y, color, agent].map(({ element }) => element));
}

/** @param {Link<StatesView>} link */
function createSlider(link) {
  let span = 0;
  let held = false;
  /** @type {MapControls} */
  let latest = null;
  const position = h("span.position");
  const label = () => {
    const last = slider.valueAsNumber;
    const first = span ? Math.max(last - span + 1, Number(slider.min)) : Number(slider.min);
    position.textContent = first >= last ? `iteration ${last}` : `iterations ${first}–${last}`;
  };
  const send = oneAtATime(() => link.send("iterations", { last: slider.valueAsNumber, span }));
  async function ask() {
    label();
    await send();
    show();
  }
  const spans = picker("Show", (value) => {
    span = value;
    ask();
  });
  const slider = h("input.slider", {
    type: "range",
    "aria-label": "Iteration",
    onpointerdown: () => { held = true; },
    onpointerup: () => { held = false; },
    onblur: () => { held = false; },
    oninput: () => {
      span ||= 1;
      spans.show(SPANS, span);
      ask();
    },
  });
  function show() {
    if (!latest || held || send.busy) return;
    span = latest.span;
    spans.show(SPANS, span);
    Object.assign(slider, { min: Math.min(latest.limits[0], latest.last), max: latest.limits[1] });
    slider.valueAsNumber = latest.last;
    label();
  }
  link.watch("controls", (state) => {
    latest = state;
    show();
  });
  return h(".row", {}, spans.element, slider, position);
}

/** @param {Link<StatesView>} link */
function createBoxBar(link) {
  let typed = false;
  const select = () => {
    typed = false;
    const [x0, x1, y0, y1] = edges.map((edge) => (edge.value === "" ? null : edge.valueAsNumber));
    link.send("box", { x: [x0, x1], y: [y0, y1] });
  };
  const complete = () => edges.every((edge) => edge.value !== "");
  const edges = ["left", "right", "bottom", "top"].map((side) => textBox(".edge", `The box's ${side} edge`, select, {
    type: "number",
    step: "any",
    placeholder: side,
    oninput: () => {
      typed = true;
      for (const each of onward) each.disabled = !complete();
    },
    // The four fields are one value, which applies on leaving them all.
    onblur: onLeave(({ relatedTarget }) => typed && complete() && !edges.includes(relatedTarget) && select()),
  }));
  const result = h("b.boxed", { role: "status" });
  const hint = h("span.muted", {}, "Click a cell, or drag a box, to select the episodes that passed through it.");
  const onward = [
    button("Open them", () => link.send("show", { view: "episodes" })),
    button("Compare with the rest", () => link.send("show", { view: "compare" })),
  ];
  const code = h("code");
  link.watch("box", (box) => {
    hint.hidden = Boolean(box);
    code.hidden = !box;
    code.textContent = box?.code ?? "";
    result.textContent = box ? `${count(box.episodes, "episode")} selected` : "";
    for (const each of onward) Object.assign(each, { hidden: !box?.episodes, disabled: false });
    edges.forEach((edge, i) => { edge.value = box ? String([...box.x, ...box.y][i]) : ""; });
  });
  return h(".row.bar", {}, "Box", ...edges, button("Select", select), hint, result, ...onward, code);
}

/** @param {Link<StatesView>} link */
function createMap(link) {
  let figure = null;
  /** @type {Box} */
  let box = null;
  const plot = createPlot(link, "Map of the steps", {
    plotly_click: ({ points: [{ x, y }] }) => link.send("box", { x: [x, x], y: [y, y], dragged: true }),
    plotly_selected: (selection) => {
      if (!selection?.range) return;
      link.send("box", { x: selection.range.x, y: selection.range.y, dragged: true });
      plot.clearBox();
    },
    plotly_relayout: (change) => {
      if (change["xaxis.autorange"]) link.send("fit");
      if (!("xaxis.range[0]" in change || "yaxis.range[0]" in change)) return;
      const [x, y] = ["xaxis", "yaxis"].map((axis) =>
        figure.layout[axis].range.map((end, i) => change[`${axis}.range[${i}]`] ?? end));
      link.send("zoom", { x, y });
    },
  });
  function draw() {
    if (!figure) return;
    const { xaxis, yaxis } = figure.layout;
    const [{ dx, dy }] = figure.data;
    // A box over whole numbers is drawn around their cells.
    const widen = ([low, high], width) => (width === 1 ? [low - 0.5, high + 0.5] : [low, high]);
    const [[x0, x1], [y0, y1]] = box ? [widen(box.x, dx), widen(box.y, dy)] : [[], []];
    const outline = { type: "rect", x0, x1, y0, y1, line: { color: "#d1495b", width: 2 } };
    plot.show({
      data: [...figure.data, SELECTABLE],
      layout: {
        ...figure.layout,
        dragmode: "select",
        uirevision: "kept",
        xaxis: { ...xaxis, uirevision: String(xaxis.range) },
        yaxis: { ...yaxis, uirevision: String(yaxis.range) },
        shapes: box ? [outline] : [],
      },
    });
  }
  link.watch("map", (state) => {
    figure = state?.figure;
    draw();
  });
  link.watch("box", (state) => {
    box = state;
    draw();
  });
  return fills(plot.element);
}

/** @param {Link<StatesView>} link */
export function build(link) {
  const counts = h("span.muted.map-counts");
  const fit = button("Fit all steps", () => link.send("fit"));
  const update = button("Read the newest batches", () => link.send("update"));
  const code = h("code");
  const empty = h(".empty");
  link.watch("empty", (text) => { empty.textContent = text ?? ""; });
  const content = pane(
    createPickers(link), createSlider(link), createMap(link),
    h(".row", {}, fit, update, counts, code), createBoxBar(link));
  link.watch("map", (state) => {
    content.hidden = !state;
    empty.hidden = Boolean(state);
    if (!state) return;
    counts.textContent = [
      `${count(state.steps, "step")} on the map`,
      state.finals && count(state.finals, "final state"),
      state.valued < state.steps && `${grouped(state.valued)} with a colour`,
      state.outside && `${grouped(state.outside)} beyond its edges`,
      state.lacking && `${grouped(state.lacking)} without a finite position`,
    ].filter(Boolean).join(", ");
    update.hidden = !state.behind;
    code.textContent = state.code;
  });
  return pane(empty, content);
}
