// An error, and the note that an edit waits, by the control that caused them.

import { button, h } from "./dom.js";

export function createFeedback(root) {
  const text = h("pre");
  const failure = h(".problem.error.failure", { role: "alert", hidden: true },
    text, button("Dismiss", () => { failure.hidden = true; }));
  // It floats, so that it moves no control from under the pointer.
  const pending = h(".pending", { role: "status", hidden: true });
  const home = h(".stack", {}, failure);
  root.append(pending);

  /** @type {Element} */
  let touched = null;
  /** @type {Element} */
  let asking = null;
  for (const event of ["pointerdown", "keydown"]) {
    root.addEventListener(event, ({ target }) => {
      touched = target.closest("td, button, label, input, select, .rli-plot, .rli-scroller") ?? touched;
    }, { capture: true });
  }
  const shown = () => root.contains(asking) && !failure.contains(asking) && asking.checkVisibility();
  let around = null;

  return {
    home,
    // A table redraws its cells, so what lies around the control is kept too.
    asked() {
      asking = touched;
      around = asking?.closest(".rli-scroller, .rli-bar, .rli-stack > .rli-row");
    },
    fail(message) {
      failure.hidden = !message;
      text.textContent = message ?? "";
      if (message && around?.checkVisibility()) around.after(failure);
      else home.append(failure);
    },
    wait(labels) {
      pending.hidden = !labels.length;
      if (pending.hidden) return;
      pending.textContent = `Pending until this train step ends: ${labels.join(", ")}`;
      const outer = root.getBoundingClientRect();
      const box = (shown() ? asking : around?.checkVisibility() ? around : home).getBoundingClientRect();
      const below = box.bottom + pending.offsetHeight + 8 < outer.bottom;
      pending.style.top = `${(below ? box.bottom + 4 : box.top - pending.offsetHeight - 4) - outer.top}px`;
      pending.style.left = `${Math.max(Math.min(box.left - outer.left, outer.width - pending.offsetWidth - 8), 8)}px`;
    },
  };
}
