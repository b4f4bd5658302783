import { button, count, fact, h } from "./dom.js";
import { refill } from "./keyboard.js";

/** @param {Link<HeaderView>} link */
export function build(link) {
  const counts = h(".header");
  const findings = button("", () => link.send("findings"));
  const problems = h(".stack.problems");

  link.watch("counts", (state) => state && counts.replaceChildren(
    h("strong.title", {}, state.title),
    h(`span.badge${state.live ? ".live" : ""}${state.state === "dead" ? ".dead" : ""}`, {}, state.state),
    h("span.badge.dead.gone", {}, "disconnected"),
    ...state.facts.map(([name, value]) => fact(name, value)),
  ));

  link.watch("findings", (state) => {
    const [number, severity] = state ?? [0, "note"];
    findings.textContent = number ? count(number, "finding") : "no findings";
    findings.className = `rli-button rli-${severity}`;
  });

  link.watch("problems", (list) => {
    problems.hidden = !list?.length;
    refill(problems, (list ?? []).map(([kind, text]) => {
      const [first, ...rest] = text.split("\n");
      if (!rest.length) return h(`.problem.${kind}`, {}, first);
      return h(`details.problem.${kind}`, {}, h("summary", {}, first), h("pre", {}, rest.join("\n").trim()));
    }));
  });

  return h(".stack", {}, h(".row.heading", {}, counts, findings), problems);
}
