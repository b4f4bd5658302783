"""The dashboard as one HTML file. What its views would ask a kernel is answered ahead."""

from __future__ import annotations

import base64
import gzip
import html
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import numpy as np

from ..checks import Checker
from ..checks.finding import place_of
from ..episodes import Episode, Episodes
from ..errors import RLInspectWarning
from ..formats.atomic import replacing
from ..formats.paths import path_to_write
from ..progress import progress_bar
from ..sizes import format_bytes, parse_limit
from ..tables.episode_set import EpisodeSet
from ..workspace import Workspace
from . import assets
from .episode_panel import EpisodePanel
from .episodes_view import EpisodesView
from .findings_view import FindingsView
from .header_view import HeaderView
from .table import PAGE_ROWS
from .training_view import TrainingView
from .view import Host

_MAX_METRICS = 12
# For the notice of what was left out, and the markup.
_RESERVE_BYTES = 20_000
_ROW_BYTES = 600
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' blob:; "
    "style-src 'unsafe-inline'; img-src data: blob:"
)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title>
<style>{styles}</style>
<body class="rli-page">
<noscript>This page needs JavaScript.</noscript>
{data}
<script type="module">
{loader}
const load = linker(JSON.parse(atob(document.getElementById("modules").text)));
await (await load("page.js")).start(load);
</script>
"""


class _Parts:
    """Stands in for the widget, whose traits the views set, and for the little that they ask of it."""

    def acting(self) -> AbstractContextManager[None]:
        return nullcontext()

    def inspector_name(self) -> str:
        return "ins"

    def under(self, *starts: str) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name.startswith(starts)}


def write_page(
    chosen: EpisodeSet, checker: Checker, title: str, path: str | os.PathLike[str], limit: Any
) -> None:
    target, limit = path_to_write(path, "an HTML page", ".html"), parse_limit(limit)
    parts, workspace = _Parts(), Workspace(chosen.store, title)
    workspace.checker = checker
    host = cast("Host", parts)
    episodes, training = EpisodesView(host, workspace), TrainingView(host, workspace)
    training.refresh()
    HeaderView(host, workspace).refresh()
    overviews, modules = dict(_overviews(episodes, parts)), assets.modules()
    run = {
        "overviews": overviews,
        "findings": list(_findings(FindingsView(host, workspace), episodes.panel, chosen, parts)),
        "parts": parts.under("header", "training_panels", "findings"),
    }
    scripts = {
        "modules": _base64(json.dumps(modules).encode()),
        "plotly": _base64(assets.packed_plotly()),
    }
    used = sum(map(len, [*scripts.values(), assets.styles(), _packed(run)])) + _RESERVE_BYTES
    kept, omitted = _fitting(chosen, episodes.panel, parts, limit - used)
    scripts |= {f"episode-{serial}": packed for serial, packed in kept.items()}
    omitted = omitted and f"To stay within {format_bytes(limit)}, this page leaves out {omitted}."
    listed = EpisodeSet(chosen.store, np.array(list(kept), np.int64))
    marks = {metric: episodes.marks_of(listed, metric) for metric in overviews}
    scripts["run"] = _packed(
        run
        | {
            "table": episodes.rows_of(listed),
            "page_rows": PAGE_ROWS,
            "marks": marks,
            "omitted": omitted,
        }
    )
    page = _PAGE.format(
        policy=_POLICY,
        title=html.escape(title or "rlinspect"),
        styles=assets.styles(),
        loader=modules["loader.js"],
        data="\n".join(
            f'<script type="text/plain" id="{n}">{text}</script>' for n, text in scripts.items()
        ),
    )
    with replacing(target) as file:
        file.write(page.encode(errors="replace"))
    if omitted:
        cure = "Choose fewer episodes, or give a larger limit=."
        warnings.warn(f"{omitted} {cure}", RLInspectWarning, stacklevel=4)


def _overviews(view: EpisodesView, parts: Any) -> Iterator[tuple[str, Any]]:
    view.refresh()
    for metric in parts.episodes_overview["metrics"][:_MAX_METRICS]:
        view.on_metric(metric)
        yield metric, parts.episodes_overview


def _findings(
    view: FindingsView, panel: EpisodePanel, chosen: EpisodeSet, parts: Any
) -> Iterator[dict[str, Any]]:
    view.refresh()
    findings = zip(parts.findings_findings, view.workspace.checker.at_hand())
    for index, (shown, finding) in enumerate(findings):
        view.on_open(index, shown["code"])
        place = place_of(finding)
        step = None
        if place is not None and place.episode_id in (held := Episodes(chosen)):
            # An agent counts its own steps, and the panel finds the env's.
            panel.open(held[place.episode_id], place.t, place.agent_id)
            serial = int(chosen.serials[chosen.index(place.episode_id)])
            step = {"key": serial, "cursor": (parts.episodes_panel_episode or {}).get("cursor")}
        yield {"evidence": parts.findings_evidence, "step": step}


def _fitting(
    chosen: EpisodeSet, panel: EpisodePanel, parts: Any, room: int
) -> tuple[dict[int, str], str]:
    """The first episodes that fit in `room` bytes, packed and by serial, and what was left out."""
    kept: dict[int, str] = {}
    total, unpictured, panel.picture_format = len(chosen), 0, "webp"
    with progress_bar("Writing", "episodes") as advance:
        for serial, episode in _each(chosen):
            answers = _steps(episode, panel, parts)
            if len(packed := _packed(answers)) + _ROW_BYTES > room:
                break
            if parts.episodes_panel_episode and parts.episodes_panel_pictures:
                # Once one lacks its pictures, the room goes to the steps of the others.
                pictures = None if unpictured else _pictures(panel, parts, room - len(packed))
                unpictured += pictures is None
                answers["parts"]["episodes_panel_pictures"] = list(pictures or ())
                packed = _packed(answers | {"pictures": pictures or {}})
            kept[serial], room = packed, room - len(packed) - _ROW_BYTES
            advance(1, total - len(kept))
    omitted = []
    if len(kept) < total:
        omitted.append(f"the last {total - len(kept):,} of {total:,} episodes")
    if unpictured:
        omitted.append(f"the pictures of {unpictured:,} episode{'s' * (unpictured > 1)}")
    return kept, " and ".join(omitted)


def _each(chosen: EpisodeSet) -> Iterator[tuple[int, Episode]]:
    """With its serial. Training may evict one meanwhile."""
    for serial in chosen.serials.tolist():
        for episode in Episodes(EpisodeSet(chosen.store, np.array([serial]))):
            yield serial, episode


def _steps(episode: Episode, panel: EpisodePanel, parts: Any) -> dict[str, Any]:
    panel.open(episode)
    shown = {f"episodes_panel_{name}" for name in ("episode", "remark", "figure", "pictures")}
    opened = {name: part for name, part in vars(parts).items() if name in shown}
    values = [parts.episodes_panel_values] if parts.episodes_panel_episode else []
    while values and values[-1]["last"] is not None:
        panel.on_values(values[-1]["last"] + 1)
        values.append(parts.episodes_panel_values)
    return {"parts": opened, "values": values, "pictures": {}}


def _pictures(panel: EpisodePanel, parts: Any, room: int) -> dict[str, list[Any]] | None:
    """Each source's URL and note at each step, unless they take more than `room` bytes."""
    episode, found = parts.episodes_panel_episode, dict[str, list[Any]]()
    for source in parts.episodes_panel_pictures:
        for time in range(episode["first"], episode["last"] + 1):
            panel.on_picture(time, source)
            picture = parts.episodes_panel_picture
            found.setdefault(source, []).append((picture["url"], picture["note"]))
            # Packing takes back what base64 added to a picture, and then adds it again.
            if (room := room - len(picture["url"] or "") * 21 // 20 - 8) < _ROW_BYTES:
                return None
    return found


def _packed(value: Any) -> str:
    """In base64, where no text of a user's can end the element that holds it."""
    return _base64(gzip.compress(json.dumps(value).encode(), 6))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
