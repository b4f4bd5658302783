// A branch that the user plays, beside its parent.

import { button, h, movingButton, picker, primaryButton } from "./dom.js";
import { fills, pane, split } from "./layout.js";
import { createPairPanel } from "./pair_panel.js";
import { createPlot } from "./plot.js";

const MAX_BUTTONS = 20;
const SLIDER_STEPS = 100;

/** One button for each action, and a number key for each of the first ten. */
function choices({ low, high }, take) {
  const actions = Array.from({ length: high - low + 1 }, (_, place) => low + place);
  const byKey = Object.fromEntries(actions.map((action) => [String(action), action]));
  if (actions.length <= 3) Object.assign(byKey, { ArrowLeft: low, ArrowRight: high });
  if (actions.length === 3) byKey.ArrowDown = low + 1;
  return {
    elements: [h(".row", {}, ...actions.map((action) => movingButton(String(action), `Take action ${action}`, () => take([action]))))],
    hint: `Click an action, or press its number${actions.length <= 3 ? " or an arrow key" : ""}.`,
    onkey: (key) => key in byKey && (take([byKey[key]]), true),
  };
}

/** @param {Control[]} controls */
function sliders(controls, take) {
  const inputs = controls.map(({ name, low, high, whole }) => h("input.slider", {
    type: "range", min: low, max: high, step: whole ? 1 : (high - low) / SLIDER_STEPS, "aria-label": name,
  }));
  const value = (input) => Number(input.valueAsNumber.toPrecision(6));
  const rows = inputs.map((input, place) => {
    const { name, low, high, whole } = controls[place];
    const shown = h("span.position");
    input.valueAsNumber = whole ? low : (low + high) / 2;
    input.oninput = () => { shown.textContent = String(value(input)); };
    shown.textContent = String(value(input));
    return h(".row", {}, name, input, shown);
  });
  const step = () => take(inputs.map(value));
  return {
    elements: [h(".stack.sliders", {}, ...rows), h(".row", {}, movingButton("Take this action", "Take this action", step))],
    hint: "Set the action, and press Enter for each step.",
    onkey: (key, target) => key === "Enter" && target.tagName !== "BUTTON" && (step(), true),
  };
}

/** @param {Link<BranchPanel>} link */
export function createBranchPanel(link, host) {
  let open = false;
  let shownControls = "";
  let input = null;
  // A key that is held down takes its next step only once the kernel has answered.
  let unanswered = 0;
  const take = async (values) => {
    unanswered += 1;
    await link.send("take", { values });
    unanswered -= 1;
  };
  const title = h("strong");
  const hint = h("span.muted");
  const agent = picker("Play as", (index) => link.send("agent", { index }));
  const pad = h(".stack.bar", {
    role: "group",
    "aria-label": "Take over",
    tabIndex: 0,
    onkeydown: (event) => {
      if (event.repeat && unanswered) event.preventDefault();
      else if (input?.onkey(event.key, event.target)) event.preventDefault();
    },
  });
  const buttons = {
    hand_back: primaryButton("Hand back to the policy", () => link.send("hand_back")),
    sample: button("Sample 30 branches", () => link.send("sample")),
    add: button("Add to the replay buffer", () => link.send("add")),
  };
  const code = h("code");
  const note = h("span.muted", { role: "status" });
  const outcomes = createPlot(link, "Returns by first action");
  const element = split("columns", 0.4,
    pane(
      h(".row.apart", {}, title, agent.element, button("Close", () => link.send("close"))),
      pad, h(".row", {}, ...Object.values(buttons)), code, note, fills(outcomes.element)),
    createPairPanel(link.child("pair")));
  element.classList.add("rli-branch");
  host.append(element);

  link.watch("branch", (state) => {
    const opening = !open;
    open = Boolean(state);
    if (!state) return;
    const playing = state.controls.length > 0;
    title.textContent = `Branch from step ${state.start}, ${playing ? "now at" : "ended at"} step ${state.t}`;
    pad.hidden = !playing;
    if (playing && shownControls !== JSON.stringify(state.controls)) {
      shownControls = JSON.stringify(state.controls);
      const [first, second] = state.controls;
      input = !second && first.whole && first.high - first.low < MAX_BUTTONS ? choices(first, take) : sliders(state.controls, take);
      hint.textContent = input.hint;
      pad.replaceChildren(...input.elements, hint);
    }
    agent.show(state.agents, state.agent);
    agent.element.hidden = !state.agents.length;
    for (const [name, each] of Object.entries(buttons)) Object.assign(each, { hidden: !state.buttons[name], title: state.buttons[name] ?? "" });
    code.textContent = state.code;
    note.textContent = state.note;
    if (opening) pad.focus({ preventScroll: true });
  });
  link.watch("outcomes", (figure) => outcomes.show(figure));
}
