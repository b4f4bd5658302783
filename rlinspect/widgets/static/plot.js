// A plotly figure that follows its container's size and the notebook's theme.

import { h } from "./dom.js";
import { leastHeight, restack } from "./panels.js";
import { isVisible, keysFor, plotKeys } from "./plot_keys.js";

const SHARED = Symbol.for("rlinspect.plotly");
let Plotly;

export async function loadPlotly(gzipped) {
  globalThis[SHARED] ??= (async () => {
    const stream = new Blob([gzipped]).stream().pipeThrough(new DecompressionStream("gzip"));
    const module = { exports: {} };
    const before = globalThis.Plotly;
    new Function("module", "exports", "define", await new Response(stream).text())(module, module.exports);
    globalThis.Plotly = before;
    return module.exports;
  })();
  Plotly = await globalThis[SHARED];
}

const CONFIG = {
  displaylogo: false,
  showSendToCloud: false,
  showTips: false,
  modeBarButtonsToRemove: ["lasso2d", "autoScale2d", "zoomIn2d", "zoomOut2d", "toImage"],
};

const LEAST_HEIGHT = 110;

// clientHeight is rounded, and a fraction of a pixel too much would bring a scroll bar.
const roomOf = (element) => (element.classList.contains("rli-fills") ? element.clientHeight - 1 : Infinity);

function heightOf(layout, element) {
  if (roomOf(element) === Infinity) return layout.height;
  const least = layout.meta?.panels ? leastHeight(layout, element.clientWidth) : layout.meta?.least;
  return Math.max(roomOf(element), least ?? LEAST_HEIGHT);
}

// These colours suit any theme. The text's is set in CSS, so it follows a change of theme at once.
function themed(layout, element) {
  const style = getComputedStyle(element);
  const grid = "rgba(128, 128, 128, 0.22)";
  const clear = "rgba(0, 0, 0, 0)";
  const result = {
    ...structuredClone(layout),
    width: element.clientWidth,
    height: heightOf(layout, element),
    // A flat box is a box too. plotly would stretch it over the whole plot.
    selectdirection: "d",
    paper_bgcolor: clear,
    plot_bgcolor: "rgba(128, 128, 128, 0.06)",
    font: { family: style.fontFamily, size: 11 },
    modebar: { ...layout.modebar, bgcolor: clear, color: "rgba(128, 128, 128, 0.7)", activecolor: "#3b82d6" },
  };
  for (const [name, part] of Object.entries(result)) {
    if (/^[xy]axis/.test(name)) Object.assign(part, { gridcolor: grid, linecolor: grid });
    if (/^legend/.test(name)) part.bgcolor = clear;
  }
  if (layout.meta?.panels) restack(result, roomOf(element));
  return result;
}

// `events` maps plotly's event names to listeners.
export function createPlot(link, label, events = {}) {
  /** @type {any} plotly adds its own properties and methods to it. */
  const graph = h("div");
  const keyHint = h("span.plot-keys");
  const element = h(".plot", {
    role: "application",
    "aria-label": label,
    tabIndex: 0,
    onkeydown: plotKeys(Plotly, graph, events.plotly_click),
    onblur: () => graph.data && Plotly.Fx.unhover(graph),
  }, graph, keyHint);
  let figure = null;
  let bound = false;
  let held = false;
  let stale = false;
  let size = "";
  const measured = () => String([element.clientWidth, figure && heightOf(figure.layout, element)]);

  async function draw() {
    // A redraw would cancel a drag that is under way.
    stale = held;
    if (!figure || !element.clientWidth || held) return;
    size = measured();
    await Plotly.react(graph, structuredClone(figure.data), themed(figure.layout, element), CONFIG);
    if (!bound) {
      bound = true;
      // The toolbar's buttons choose what a drag does. The keyboard needs none of them.
      const skipToolbar = () => graph.querySelectorAll(".modebar-btn").forEach((each) => { each.tabIndex = -1; });
      graph.on("plotly_afterplot", skipToolbar);
      skipToolbar();
      for (const [name, listener] of Object.entries(events)) graph.on(name, listener);
      events.plotly_afterplot?.();
    }
  }

  const release = () => setTimeout(() => {
    held = false;
    if (stale) draw();
  });
  element.addEventListener("pointerdown", () => {
    // plotly would leave the focus in a text box, and so what is typed there unapplied.
    element.focus(/** @type {FocusOptions} */ ({ preventScroll: true, focusVisible: false }));
    held = true;
    document.addEventListener("pointerup", release, { once: true, capture: true });
  });
  const resizes = new ResizeObserver(() => requestAnimationFrame(() => {
    if (measured() === size) return;
    size = measured();
    draw();
  }));
  resizes.observe(element);
  link.onClose(() => {
    resizes.disconnect();
    Plotly.purge(graph);
  });

  return {
    element,
    show(next) {
      figure = next;
      element.hidden = !next;
      if (next) keyHint.textContent = keysFor(next, events.plotly_click);
      return draw();
    },
    // The traces that the legend does not hide.
    visible: () => graph.data.filter(isVisible),
    clearBox: () => Plotly.update(graph, { selectedpoints: null }, { selections: [] }),
    // plotly has no public way from data to pixels.
    area: () => graph._fullLayout && { ...graph._fullLayout._size, x: graph._fullLayout.xaxis },
  };
}
