// The training bar. Its buttons never move, so a double click cannot land on another.

import { button, h, textBox } from "./dom.js";

const HINTS = {
  train: "ins.train(iterations, background=True)",
  pause: "run.pause(): pause after the iteration under way",
  step: "run.step(): train for one iteration",
  resume: "run.resume()",
  stop: "run.stop(): end the run after the iteration under way",
};

/** @param {Link<RunView>} link */
export function build(link) {
  const iterations = textBox(".iterations", "Iterations to train", () => buttons.train.click(), {
    inputMode: "numeric",
    placeholder: "no limit",
  });
  /** @param {keyof typeof HINTS} action */
  const actionButton = (action) => button(action[0].toUpperCase() + action.slice(1),
    () => (action === "train" ? link.send(action, { iterations: iterations.value }) : link.send(action)),
    { title: HINTS[action] });
  const buttons = {
    train: actionButton("train"),
    pause: actionButton("pause"),
    step: actionButton("step"),
    resume: actionButton("resume"),
    stop: actionButton("stop"),
  };
  buttons.train.classList.add("rli-primary");
  const status = h("b.run-status", { role: "status" });
  const progress = h("progress.run-progress", { "aria-label": "Iterations done" });
  const facts = h("span.muted.run-facts");
  const summary = h("summary");
  const traceback = h("pre");
  const error = h("details.problem.error.run-error", { role: "alert" }, summary, traceback);

  link.watch("shown", (run) => {
    if (!run) return;
    for (const [action, each] of Object.entries(buttons)) each.disabled = !run.actions.includes(action);
    iterations.disabled = buttons.train.disabled;
    status.textContent = run.status;
    facts.textContent = run.facts.join(" · ");
    progress.hidden = !run.goal;
    if (run.goal) Object.assign(progress, { max: run.goal, value: run.done });
    error.hidden = !run.error;
    [summary.textContent, traceback.textContent] = run.error ?? ["", ""];
  });

  return h(".stack", {},
    h(".row", { role: "group", "aria-label": "Training" },
      h("label.field", {}, "Iterations", iterations), ...Object.values(buttons), status, progress, facts),
    error);
}
