// The frame around the views: tabs, errors, and the link to the kernel.

import { connect } from "./connection.js";
import { h } from "./dom.js";
import { createFeedback } from "./feedback.js";
import { keepFocusIn, keepKeysIn, keys, refill } from "./keyboard.js";
import { fitWindow, fullWindowButton } from "./layout.js";
import { loadPlotly } from "./plot.js";
import { actOnceIn, stillWhilePressed } from "./pointer.js";
import { keepStill } from "./still.js";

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
  const lagging = h("span.lagging", { hidden: true },
    "This tab lags behind training. Click its name to update it.");
  const body = h(".stack.fills");
  const root = h(".root");
  const feedback = createFeedback(root);
  const live = h(".stack.fills", {}, top, h(".tab-bar", {}, tabs, waiting, lagging, fullWindowButton(root)), feedback.home, body);
  root.append(live);
  keepFocusIn(root);
  actOnceIn(root);
  el.append(root);

  const connection = connect(model, root, live);
  const unanswered = new Map();
  const still = keepStill(root, model);
  const cleanups = [still.stop, connection.close, keepKeysIn(root), fitWindow(root)];
  const whenStill = stillWhilePressed(root);
  const listen = (event, listener) => {
    const deferred = (message) => whenStill(() => listener(message));
    model.on(event, deferred);
    cleanups.push(() => model.off(event, deferred));
  };
  const watch = (trait, listener) => {
    const update = () => {
      still.changed();
      listener(model.get(trait));
    };
    listen(`change:${trait}`, update);
    update();
  };

  const request = (view, action, args = {}) => new Promise((resolve) => {
    const id = Math.random().toString(36).slice(2);
    const follows = unanswered.size > 0;
    unanswered.set(id, resolve);
    feedback.asked();
    setTimeout(() => { waiting.hidden &&= !unanswered.has(id); }, PATIENCE_MS);
    /** @type {DashboardRequest} */
    const message = { id, view, action, arguments: args, follows };
    connection.send(message);
  });
  listen("msg:custom", ({ answered }) => {
    unanswered.get(answered)?.();
    unanswered.delete(answered);
    waiting.hidden ||= unanswered.size === 0;
  });
  watch("failure", feedback.fail);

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
      const host = h(`.view.${name}-view${title ? ".stack.fills" : ""}`, title ? { role: "tabpanel", "aria-label": title } : {});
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
    feedback.wait(shell.pending);
    lagging.hidden = !shell.lags;
    const shown = shell.views.filter(([name, title]) => !title || name === shell.tab);
    const visible = new Set(shown.map(([name, title]) => hostOf(name, title)));
    for (const host of hosts.values()) host.hidden = !visible.has(host);
    refill(tabs, tabButtons(shell, (tab) => request(null, "show", { tab })));
  });
  return () => cleanups.forEach((cleanup) => cleanup());
}
