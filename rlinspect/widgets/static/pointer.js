// Clicks that must act once, and on what the user saw.

// The second click of a double click and a held Enter do nothing, except on a control that only moves.
export function actOnceIn(root) {
  const drop = (event) => {
    if (!event.target.closest("button, label, input") || event.target.closest(".rli-repeats")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  root.addEventListener("click", (event) => event.detail > 1 && drop(event), { capture: true });
  root.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && drop(event), { capture: true });
}

// Returns a function that runs an update now, or after the click that is under way.
// The update could move the pressed control from under the pointer, or put another row in its place.
export function stillWhilePressed(root) {
  let held = null;
  const release = () => setTimeout(() => {
    const updates = held ?? [];
    held = null;
    for (const update of updates) update();
  });
  root.addEventListener("pointerdown", (event) => {
    if (event.button || event.ctrlKey || !event.target.closest("button:enabled, tr, .rli-choice")) return;
    held ??= [];
    document.addEventListener("pointerup", release, { once: true, capture: true });
  });
  root.addEventListener("pointercancel", release);
  return (update) => (held ? held.push(update) : update());
}
