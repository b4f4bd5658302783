// Elements are built from nodes and strings, never from markup, so users' text stays text.

import { focusNear, keys } from "./keyboard.js";

/**
 * @template {string} Spec
 * @param {Spec} spec A tag and then classes, such as "span.muted". The tag of ".row" is div.
 * @returns {ElementOf<Spec>}
 */
export function h(spec, properties = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.map((name) => `rli-${name}`));
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("aria-") || name === "role") element.setAttribute(name, value);
    // A handler that happens to return false would cancel its event, such as a keystroke.
    else if (name.startsWith("on")) element[name] = (event) => { value(event); };
    else element[name] = value;
  }
  element.append(...children.filter(Boolean));
  return /** @type {ElementOf<Spec>} */ (element);
}

export function button(text, onclick, properties = {}) {
  return h("button.button", { type: "button", onclick, ...properties }, text);
}

// One that only moves, so that each of several quick clicks counts.
export function movingButton(text, label, onclick) {
  return h("button.button.repeats", { type: "button", "aria-label": label, onclick }, text);
}

export function primaryButton(text, onclick) {
  return h("button.button.primary", { type: "button", onclick }, text);
}

// `spec` gives its classes, as for `h`.
export function textBox(spec, label, onenter, properties = {}) {
  const input = h(/** @type {"input"} */ (`input${spec}`), {
    spellcheck: false,
    "aria-label": label,
    onkeydown: keys({ Enter: () => onenter(input.value) }),
    ...properties,
  });
  return input;
}

/**
 * A text box for a value that the kernel holds. What is typed applies on Enter and on leaving the box,
 * and so before any other action. With `needsEnter`, leaving drops it instead.
 * `show` takes the kernel's value, which replaces the text once it is answered.
 * @param {string} spec
 * @param {string} label
 * @param {(text: string) => Promise<void>} apply
 * @param {Partial<HTMLInputElement> & {needsEnter?: boolean}} [options]
 */
export function settingBox(spec, label, apply, { needsEnter = false, ...properties } = {}) {
  let current = "";
  let typed = false;
  let unanswered = 0;
  const show = (value) => {
    current = value;
    if (!typed && !unanswered) input.value = current;
  };
  const commit = async () => {
    if (!typed) return;
    typed = false;
    unanswered += 1;
    await apply(input.value);
    unanswered -= 1;
    show(current);
  };
  const drop = () => {
    typed = false;
    show(current);
  };
  const input = textBox(spec, label, commit, {
    oninput: () => {
      typed = true;
      if (input.type === "search" && !input.value) commit();
    },
    onblur: onLeave(needsEnter ? drop : commit),
    ...properties,
  });
  return Object.assign(input, { show });
}

// A blur handler that ignores a switch to another window, after which the user types on.
export function onLeave(action) {
  return (event) => focusNear(event.target) !== event.target && action(event);
}

export function fact(name, value) {
  return h("span.fact", {}, h("span.muted", {}, name), " ", h("b", {}, value));
}

// A labelled drop-down. `show` takes [value, text] pairs or plain values, and the chosen value.
export function picker(label, onpick) {
  let values = [];
  let shown = "";
  const select = h("select", { "aria-label": label, onchange: () => onpick(values[select.selectedIndex]) });
  return {
    element: h("label.field", {}, label, select),
    show(options, chosen) {
      const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
      values = pairs.map(([value]) => value);
      // Rebuilding the options would close a list that the user has open.
      if (shown !== JSON.stringify(pairs)) {
        shown = JSON.stringify(pairs);
        select.replaceChildren(...pairs.map(([, text]) => h("option", {}, String(text))));
      }
      select.selectedIndex = values.indexOf(chosen);
    },
  };
}

export function grouped(number) {
  return number.toLocaleString("en-US");
}

export function count(number, noun) {
  return `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
}
