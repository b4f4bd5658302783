"""The picture that a saved notebook has in the dashboard's place.

A widget's output cannot change without starting it anew. So two outputs of their own stand before it,
a note and the picture, which stay empty until JupyterLab sends one and are hidden while it is live.
"""

from __future__ import annotations

import time
import uuid

from IPython.display import display

from ..namespace import running_shell

_OUTPUT = ".jp-OutputArea-child"
_NOTE = f"{_OUTPUT}:has(.rli-still)"
_STYLE = (
    f"<style>{_NOTE}:has(+ * + * .rli-root), {_NOTE} + {_OUTPUT}:has(+ * .rli-root), "
    # What is left of the widget says only that its model was not found.
    f"{_NOTE} + * + {_OUTPUT}:not(:has(.rli-root)) {{ display: none !important; }}</style>"
)


class Stills:
    def __init__(self) -> None:
        self._note_id, self._picture_id = uuid.uuid4().hex, uuid.uuid4().hex

    def reserve(self) -> None:
        if hasattr(running_shell(), "kernel"):
            for display_id in (self._note_id, self._picture_id):
                running_shell().display_pub.publish({}, transient={"display_id": display_id})

    def show(self, png: str, width: int) -> None:
        """`png` is in base64."""
        text = (
            f"This is a picture of rlinspect's dashboard on {time.strftime('%Y-%m-%d at %H:%M')}. To "
            "revive it, run this cell and those above it. ins.save(path) keeps a run for later."
        )
        note = {"text/html": f'<p class="rli-still"><i>{text}</i></p>{_STYLE}', "text/plain": text}
        display(note, raw=True, display_id=self._note_id, update=True)
        size = {"image/png": {"width": int(width)}}
        display(
            {"image/png": png}, metadata=size, raw=True, display_id=self._picture_id, update=True
        )
