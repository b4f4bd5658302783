// The frame around the views: tabs, errors, and the link to the kernel.

import { button, h } from "./dom.js";
import { keepFocusIn, keepKeysIn, keys, refill } from "./keyboard.js";
import { loadPlotly } from "./plot.js";
import { actOnceIn, stillWhilePressed } from "./pointer.js";

const PATIENCE_MS = 700;

/** @type {(shell: Shell, show: (tab: string) => unknown) => HTMLElement[]} */
function tabButtons({ views, tab }, show) {
  const titled = views.filter(([, title]) => title);
  const buttons = titled.map(([name, title], index) => {
    const go = (to) => () => {
      buttons.at(to % buttons.length).focus();
      buttons.at(to % buttons.length).click();
    };
    return h("button.tab", {
      role: "tab",
      "aria-selected": name === tab,
      onclick: () => show(name),
      onkeydown: keys({ ArrowLeft: go(index - 1), ArrowRight: go(index + 1), Home: go(0), End: go(-1) }),
    }, title);
  });
  return buttons;
}

export async function mount(model, el, load) {
  const top = h(".top");
  const tabs = h(".tabs", { role: "tablist", "aria-label": "Views" });
  const waiting = h("span.waiting", { hidden: true, role: "status" },
    "Waiting for the kernel, which takes no clicks while a cell runs.");
  const pending = h("span.waiting", { role: "status" });
  const failureText = h("pre");
  const failure = h(".problem.error.failure", { role: "alert" },
    failureText, button("Dismiss", () => { failure.hidden = true; }));
  const body = h(".body");
  const root = h(".root", {}, top, h(".tab-bar", {}, tabs, pending, waiting), failure, body);
  keepKeysIn(root);
  keepFocusIn(root);
  actOnceIn(root);
  el.append(root);

  const cleanups = [];
  const whenStill = stillWhilePressed(root);
  const listen = (event, listener) => {
    const deferred = (message) => whenStill(() => listener(message));
    model.on(event, deferred);
    cleanups.push(() => model.off(event, deferred));
  };
  const watch = (trait, listener) => {
    listen(`change:${trait}`, () => listener(model.get(trait)));
    listener(model.get(trait));
  };

  const unanswered = new Map();
  const request = (view, action, args = {}) => new Promise((resolve) => {
    const id = Math.random().toString(36).slice(2);
    const follows = unanswered.size > 0;
    unanswered.set(id, resolve);
    setTimeout(() => { waiting.hidden &&= !unanswered.has(id); }, PATIENCE_MS);
    /** @type {DashboardRequest} */
    const message = { id, view, action, arguments: args, follows };
    model.send(message);
  });
  listen("msg:custom", ({ answered }) => {
    unanswered.get(answered)?.();
    unanswered.delete(answered);
    waiting.hidden ||= unanswered.size === 0;
  });
  watch("failure", (text) => {
    failure.hidden = !text;
    failureText.textContent = text ?? "";
  });

  /** @type {(path: string[]) => Link<any>} */
  const linkTo = (path) => ({
    watch: (part, listener) => watch([...path, part].join("_"), listener),
    send: (action, ...[args]) => request(path.join("."), action, args),
    child: (name) => linkTo([...path, String(name)]),
    whenStill,
    onClose: (cleanup) => cleanups.push(cleanup),
  });

  await loadPlotly(model.get("plotly"));
  const hosts = new Map();
  const hostOf = (name, title) => {
    if (!hosts.has(name)) {
      const host = h(`.view.${name}-view`, title ? { role: "tabpanel", "aria-label": title } : {});
      hosts.set(name, host);
      (title ? body : top).append(host);
      const link = linkTo([name]);
      load(`${name}_view.js`).then(({ build }) => host.append(build(link))).catch((error) => {
        host.append(h(".problem.error", {}, `The ${name} view failed to start: ${error}`));
        throw error;
      });
    }
    return hosts.get(name);
  };
  watch("shell", (/** @type {Shell} */ shell) => {
    if (!shell) return;
    pending.hidden = !shell.pending.length;
    pending.textContent = `Pending until this train step ends: ${shell.pending.join(", ")}`;
    const shown = shell.views.filter(([name, title]) => !title || name === shell.tab);
    const visible = new Set(shown.map(([name, title]) => hostOf(name, title)));
    for (const host of hosts.values()) host.hidden = !visible.has(host);
    refill(tabs, tabButtons(shell, (tab) => request(null, "show", { tab })));
  });
  return () => cleanups.forEach((cleanup) => cleanup());
}
