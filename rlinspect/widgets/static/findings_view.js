import { button, h } from "./dom.js";
import { refill } from "./keyboard.js";

/** @param {Link<FindingsView>} link */
export function build(link) {
  const list = h(".stack");
  link.watch("findings", (findings) => {
    if (!findings) return;
    refill(list, findings.map(({ code, severity, message, step, row }, index) =>
      h(`.problem.finding.${severity}`, {},
        h(".row", {}, h("b", {}, severity), h("code", {}, code), h("span.spacer"),
          step && button("Open the step", () => link.send("step", { index, code })),
          row && button("Open the batch row", () => link.send("row", { index, code }))),
        h("div", {}, message))));
    if (!findings.length) {
      list.append(h(".empty", {}, "The checks have found nothing so far. They look at new steps and batches as these arrive."));
    }
  });
  return list;
}
