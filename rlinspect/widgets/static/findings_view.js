import { button, h } from "./dom.js";
import { refill } from "./keyboard.js";
import { fills, needsKernel, pane, split } from "./layout.js";
import { createPlot } from "./plot.js";

/** @param {Link<FindingsView>} link */
export function build(link) {
  const list = h(".stack");
  const muted = h(".row");
  const plot = createPlot(link, "The finding's evidence");
  const caption = h("b");
  const evidence = h(".stack.evidence", {}, caption, fills(plot.element));
  const empty = h(".empty", {}, "The checks have found nothing so far. They look at new steps and batches as these arrive.");
  const content = split("columns", 0.55, list, evidence);

  /** @type {(finding: ShownFinding, index: number) => HTMLElement} */
  const card = ({ code, severity, title, details, open, step, row }, index) => {
    const heading = h("button.finding-title", { type: "button", "aria-expanded": open, onclick: () => link.send("open", { index, code }) },
      h("span.muted", {}, severity), h("b", {}, title), h("code", {}, code));
    // A note takes one line until it is opened.
    const shown = open || severity !== "note";
    return h(`.problem.finding.${severity}${open ? ".open" : ""}`, {}, heading,
      ...(shown ? details.map(([name, text]) => h(".detail", {}, h("span.muted", {}, name), h("span", {}, text))) : []),
      shown && h(".row", {},
        step && button("Open the step", () => link.send("step", { index, code })),
        row && button("Open the batch row", () => link.send("row", { index, code })),
        !open && button("Show the evidence", () => link.send("open", { index, code })),
        needsKernel(button("Mute", () => link.send("mute", { code }), { title: `ins.mute("${code}")` }))));
  };

  link.watch("findings", (findings) => {
    if (!findings) return;
    empty.hidden = findings.length > 0;
    content.hidden = !findings.length;
    caption.textContent = findings.find(({ open }) => open)?.title ?? "";
    refill(list, findings.map(card));
  });
  link.watch("evidence", plot.show);
  link.watch("muted", (codes) => {
    muted.hidden = !codes?.length;
    refill(muted, [h("span.muted", {}, "Muted:"),
      ...(codes ?? []).map((code) => button(`Unmute ${code}`, () => link.send("unmute", { code })))]);
  });
  return pane(empty, content, needsKernel(muted));
}
