"""What a saved notebook has in the dashboard's place: how to revive it, and a picture.

A widget's output cannot change without starting it anew. So the note and the picture are two outputs
of their own before it, which are hidden while it is live. `static/still.js` fills in the picture.
"""

from __future__ import annotations

from ..namespace import running_shell

_TEXT = (
    "rlinspect's dashboard needs a running kernel. To revive it, run this cell and those above it. "
    "ins.save(path) keeps a run for later."
)
_OUTPUT = ".jp-OutputArea-child"
_NOTE = f"{_OUTPUT}:has(.rli-still)"
_HIDDEN = (
    f"{_NOTE}:has(+ * + * .rli-root)",
    f"{_NOTE} + {_OUTPUT}:has(+ * .rli-root)",
    # What is left of the widget says only that its model was not found.
    f"{_NOTE} + * + {_OUTPUT}:not(:has(.rli-root))",
    # Other front ends have no picture, and their own markup around outputs.
    f"body:has(.rli-root) .rli-still:not({_OUTPUT} *)",
)
_STYLE = f"<style>{', '.join(_HIDDEN)} {{ display: none !important; }}</style>"


def reserve_outputs(dashboard_id: str) -> None:
    if hasattr(shell := running_shell(), "kernel"):
        note = f'<p class="rli-still"><i>{_TEXT}</i></p>{_STYLE}'
        shell.display_pub.publish({"text/html": note, "text/plain": _TEXT})
        shell.display_pub.publish({}, {"rlinspect": dashboard_id})
