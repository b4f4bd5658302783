// What the pointer does in a plot, by keyboard: point, click, zoom and pan.

import { unpack } from "./arrays.js";
import { keys } from "./keyboard.js";

const clamp = (index, length) => Math.min(Math.max(index, 0), length - 1);

export const isVisible = (trace) => trace.visible !== "legendonly";

// A trace's visible points from left to right, in the shape that plotly's events give them.
function pointsOf(data, curveNumber) {
  if (!data.x || !isVisible(data) || data.hoverinfo === "skip") return [];
  const [x, y, custom] = [data.x, data.y, data.customdata].map(unpack);
  const points = Array.from(x, (_, i) => ({ curveNumber, pointNumber: i, x: x[i], y: y[i], customdata: custom?.[i], data }));
  if (data.orientation === "h") return points;
  return points.filter((point) => Number.isFinite(point.x + point.y)).sort((a, b) => a.x - b.x);
}

function pointingKeys(Plotly, graph, onclick) {
  let line = 0;
  let place = -1;
  const go = (lines, move) => {
    const traces = graph.data.map(pointsOf).filter((points) => points.length);
    if (!traces.length) return null;
    line = clamp(line + lines, traces.length);
    place = clamp(move(traces[line].length), traces[line].length);
    const point = traces[line][place];
    const { curveNumber, pointNumber, data } = point;
    Plotly.Fx.hover(graph, [{ curveNumber, pointNumber }], `${data.xaxis ?? "x"}${data.yaxis ?? "y"}`);
    return point;
  };
  const click = (event) => {
    const point = go(0, () => place);
    if (point) onclick?.({ points: [point], event });
  };
  return {
    ArrowLeft: () => go(0, () => place - 1),
    ArrowRight: () => go(0, () => place + 1),
    ArrowUp: () => go(-1, () => place),
    ArrowDown: () => go(1, () => place),
    PageUp: () => go(0, (length) => place - Math.ceil(length / 10)),
    PageDown: () => go(0, (length) => place + Math.ceil(length / 10)),
    Home: () => go(0, () => 0),
    End: () => go(0, (length) => length),
    Enter: click,
    " ": click,
  };
}

function zoomingKeys(Plotly, graph) {
  const change = (axes, settings) => {
    const free = axes.filter((axis) => graph.layout[axis] && !graph.layout[axis].fixedrange);
    if (free.length) Plotly.relayout(graph, Object.assign({}, ...free.map(settings)));
  };
  // Moves each end of the axes by a share of their length.
  const move = (axes, ...shares) => () => change(axes, (axis) => {
    const [low, high] = graph.layout[axis].range;
    return { [`${axis}.range[0]`]: low + shares[0] * (high - low), [`${axis}.range[1]`]: high + shares[1] * (high - low) };
  });
  const both = ["xaxis", "yaxis"];
  return {
    zoom: {
      "+": move(both, 0.25, -0.25),
      "=": move(both, 0.25, -0.25),
      "-": move(both, -0.5, 0.5),
      0: () => change(both, (axis) => ({ [`${axis}.autorange`]: true })),
    },
    pan: {
      ArrowLeft: move(["xaxis"], -0.25, -0.25),
      ArrowRight: move(["xaxis"], 0.25, 0.25),
      ArrowDown: move(["yaxis"], -0.25, -0.25),
      ArrowUp: move(["yaxis"], 0.25, 0.25),
    },
  };
}

export function keysFor({ data, layout }, onclick) {
  return [
    data[0]?.x && "arrows point",
    onclick && "Enter clicks",
    !layout.xaxis.fixedrange && "+ − 0 zoom",
  ].filter(Boolean).join(" · ");
}

export function plotKeys(Plotly, graph, onclick) {
  const { zoom, pan } = zoomingKeys(Plotly, graph);
  const plain = pointingKeys(Plotly, graph, onclick);
  return (event) => {
    // Ctrl with + or - is the browser's own zoom.
    const zooms = event.ctrlKey || event.metaKey ? {} : zoom;
    if (graph.data) keys({ ...plain, ...zooms, ...(event.shiftKey && pan) })(event);
  };
}
