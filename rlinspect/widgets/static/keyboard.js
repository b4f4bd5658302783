// Keys, and the keyboard's place.

// A keydown handler from a map of keys to actions. It leaves alone the keys of controls inside its element.
export function keys(actions) {
  return (event) => {
    if (event.target !== event.currentTarget || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key](event);
  };
}

// marimo puts the dashboard in a shadow tree, into which the document does not see.
export function focusNear(element) {
  return element.getRootNode().activeElement ?? document.activeElement;
}

// Replaces an element's children. Of the new controls, the one in the focused one's place gets the focus.
export function refill(element, children) {
  const controls = () => [...element.querySelectorAll("button, input, summary")];
  const focused = controls().indexOf(focusNear(element));
  element.replaceChildren(...children);
  controls()[focused]?.focus({ preventScroll: true });
}

// The keys that save, and those that open VS Code's or Jupyter's command palette.
function isNotebooks({ key, ctrlKey, metaKey, shiftKey }) {
  return key === "F1" || ((ctrlKey || metaKey) && (shiftKey ? /^[pc]$/i : /^[sp]$/i).test(key));
}

// A notebook would take the arrows of a slider, and delete the cell on D D. Returns how to stop.
export function keepKeysIn(root) {
  root.addEventListener("keydown", (event) => isNotebooks(event) || event.stopPropagation());
  // Jupyter Notebook takes keys on their way down from the document, unless their target has this attribute.
  const mark = (event) => {
    if (event.composedPath().includes(root)) event.target.toggleAttribute("data-lm-suppress-shortcuts", !isNotebooks(event));
  };
  window.addEventListener("keydown", mark, { capture: true });
  return () => window.removeEventListener("keydown", mark, { capture: true });
}

// When the focused control is disabled, hidden or removed, the focus goes to what was around it.
// It would otherwise go to the page, where keys are the notebook's shortcuts.
export function keepFocusIn(root) {
  const usable = (element) => root.contains(element) && !element.disabled && !element.closest("[hidden]");
  let path = [];
  root.addEventListener("focusin", (event) => { path = event.composedPath(); });
  root.addEventListener("focusout", () => setTimeout(() => {
    if (!root.contains(focusNear(root))) path = [];
  }));
  new MutationObserver(() => {
    if (!path.length || usable(path[0]) || ![path[0], document.body].includes(focusNear(root))) return;
    const around = path.find(usable);
    if (!around.hasAttribute("tabindex")) around.tabIndex = -1;
    around.focus({ preventScroll: true });
  }).observe(root, { subtree: true, childList: true, attributeFilter: ["hidden", "disabled"] });
}
