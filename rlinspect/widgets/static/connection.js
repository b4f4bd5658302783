// The link to the kernel, and what the dashboard shows once that is gone.

import { h } from "./dom.js";

const GONE = ["restarting", "autorestarting", "dead"];

/** `live` holds all the controls. Returns how to send a message, and how to stop watching. */
export function connect(model, root, live) {
  const disconnect = () => {
    if (live.inert) return;
    // Its own button could no longer end the full window.
    if (root.popover) root.dispatchEvent(new KeyboardEvent("keydown", { key: "Escape" }));
    live.inert = true;
    root.classList.add("rli-disconnected");
    root.prepend(h(".problem.error", { role: "alert" },
      "Disconnected: the kernel has restarted or stopped, so this is the last state that it sent. Run the cells again for a live dashboard."));
  };
  const onStatus = (_, status) => GONE.includes(status) && disconnect();
  // JupyterLab tells at once. Other front ends tell when a message cannot be sent.
  const kernel = model.widget_manager?.kernel;
  kernel?.statusChanged?.connect(onStatus);
  kernel?.disposed?.connect(disconnect);
  return {
    send(message) {
      try {
        model.send(message);
      } catch {
        disconnect();
      }
    },
    close() {
      kernel?.statusChanged?.disconnect(onStatus);
      kernel?.disposed?.disconnect(disconnect);
    },
  };
}
