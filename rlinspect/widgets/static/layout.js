// Panes that share the dashboard's one screen.

import { h } from "./dom.js";
import { keys } from "./keyboard.js";

const LEAST_SHARE = 0.12;
// Of a browser's own tabs and address bar.
const BROWSER_BARS_HEIGHT = 110;

// VS Code and Colab put outputs in a frame of their own, whose height says nothing of the window's.
const inOutputFrame = () => window !== window.top && !document.querySelector(".jp-Notebook");

// Returns how to stop.
export function fitWindow(root) {
  const fit = () => {
    if (inOutputFrame()) root.style.setProperty("--rli-window-height", `${window.outerHeight - BROWSER_BARS_HEIGHT}px`);
  };
  fit();
  window.addEventListener("resize", fit);
  return () => window.removeEventListener("resize", fit);
}

// The element takes the room that its neighbours leave, and scrolls if that is too little.
export function fills(element) {
  element.classList.add("rli-fills");
  return element;
}

export function pane(...children) {
  return h(".stack.fills", {}, ...children);
}

// Only the dashboard in a notebook shows it, since it needs Python.
export function needsKernel(element) {
  element.classList.add("rli-kernel");
  return element;
}

/**
 * Two panes with a divider that can be dragged. If one is hidden, the other takes all the room.
 * @param {"columns" | "rows"} kind
 * @param {number} share The first one's at first.
 * @param {HTMLElement} first
 * @param {HTMLElement} second
 */
export function split(kind, share, first, second) {
  const sideways = kind === "columns";
  const set = (wanted) => {
    share = Math.min(Math.max(wanted, LEAST_SHARE), 1 - LEAST_SHARE);
    // Factors that add up to less than 1 would leave room unused.
    first.style.flexGrow = String(100 * share);
    second.style.flexGrow = String(100 * (1 - share));
    divider.setAttribute("aria-valuenow", String(Math.round(100 * share)));
  };
  const [less, more] = [() => set(share - 0.05), () => set(share + 0.05)];
  const divider = h(".divider", {
    role: "separator",
    tabIndex: 0,
    "aria-label": "Resize the panes",
    "aria-orientation": sideways ? "vertical" : "horizontal",
    onkeydown: keys({ ArrowLeft: less, ArrowUp: less, ArrowRight: more, ArrowDown: more }),
    onpointerdown: (event) => divider.setPointerCapture(event.pointerId),
    onpointermove: (event) => {
      if (!divider.hasPointerCapture(event.pointerId)) return;
      const box = element.getBoundingClientRect();
      set(sideways ? (event.clientX - box.left) / box.width : (event.clientY - box.top) / box.height);
    },
  });
  const element = h(`.split.${kind}.fills`, {}, fills(first), divider, fills(second));
  set(share);
  return Object.assign(element, { setShare: set });
}

// Lifts the root over the whole page. It stays where it is in the notebook, and so keeps its styles.
export function fullWindowButton(root) {
  const toggle = () => {
    const full = root.classList.toggle("rli-full");
    root.popover = full ? "manual" : null;
    if (full) root.showPopover();
    element.textContent = full ? "Leave full window" : "Full window";
    element.focus({ preventScroll: true });
  };
  const element = h("button.button", { type: "button", hidden: inOutputFrame(), onclick: toggle }, "Full window");
  root.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && root.popover && !event.defaultPrevented && event.target.tagName !== "INPUT") toggle();
  });
  return needsKernel(element);
}
