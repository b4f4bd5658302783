"""Walks the dashboard by Tab."""

# A table works its checkboxes by Space, and a plot has keys in place of its toolbar.
_WATCH = """(root) => {
    const controls = [
        ...root.querySelectorAll("button, input, select, summary, .rli-plot, .rli-scroller, .rli-tree"),
    ].filter((each) => each.checkVisibility() && !each.disabled && !each.matches("td *, .modebar *"));
    const ringed = new Map();
    const note = ({ target }) => ringed.set(target, getComputedStyle(target).outlineStyle !== "none");
    root.addEventListener("focusin", note);
    root.keyboardFaults = () => {
        root.removeEventListener("focusin", note);
        return controls.flatMap((each) => {
            const name = each.ariaLabel ?? each.labels?.[0]?.textContent
                ?? (each.matches("button, summary") ? each.textContent : "");
            return [
                !ringed.has(each) && "unreachable",
                ringed.get(each) === false && "no focus ring",
                !/\\w/.test(name) && "no name",
            ].filter(Boolean).map((fault) => `${fault}: ${each.outerHTML.slice(0, 150)}`);
        });
    };
    root.tabIndex = -1;
    root.focus();
    return root.querySelectorAll("button, input, select, summary, [tabindex='0']").length;
}"""


def keyboard_faults(lab):
    """The controls on show that Tab does not reach, or that lack a focus ring or a name."""
    for _ in range(lab.root.evaluate(_WATCH)):
        lab.page.keyboard.press("Tab")
        if not lab.page.evaluate("Boolean(document.activeElement.closest('.rli-root'))"):
            break
    return lab.root.evaluate("(root) => root.keyboardFaults()")
