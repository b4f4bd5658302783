"""A store's news as the contents of chunks."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from ..formats.json_values import dumps
from ..model.batch import MOMENTS, merged
from ..model.columns import Array, Blobs, concat
from ..model.packet import Block, Segment
from ..model.recording import Point
from ..store.batch_log import Key
from ..store.index import Index
from ..store.journal import News, Numbered
from ..store.last_infos import LastInfos
from .contents import CURVE, RESULTS, STATISTICS, TOTALS, Contents
from .listing import SEGMENTS
from .parquet import numbers_in, table_of, text

_TYPES = {"env_index": "i4", "t": "i8", "length": "i4", "reward": "f8", "ending": "i1", "row": "i4"}


def chunks_of(news: News, start: int, max_bytes: int) -> Iterator[Contents]:
    """Takes the packets out of `news` as it goes, so that they are not held twice."""
    more = bool(news.packets or news.curve or news.statistics or news.results or news.totals)
    while more:
        packets, size = [], 0
        while news.packets and size < max_bytes:
            packets.append(news.packets.popleft())
            size += packets[-1].packet.nbytes
        segments, parts = _segments(packets, start)
        # A chunk with no segment still takes a number.
        stop, more = start + max(segments.rows, 1), bool(news.packets)
        tables = {SEGMENTS: segments} | ({} if more else _other_tables(news, stop - 1))
        yield _with_last_infos(Contents(start, stop, tables, parts).packed())
        start = stop


def _segments(numbered: Sequence[Numbered], start: int) -> tuple[Block, list[Block]]:
    packets = [each.packet for each in numbered]
    rows = [segment for packet in packets for segment in packet.segments]
    given = dict.fromkeys(Segment._fields, ()) | dict(zip(Segment._fields, zip(*rows)))
    counts = np.array([len(packet.segments) for packet in packets], np.int64)
    blocks = np.array([len(packet.blocks) for packet in packets], np.int32)
    own = np.repeat(np.arange(len(packets)), counts)
    segments = table_of(
        len(rows),
        number=start + np.arange(len(rows)),
        packet=(start + np.cumsum(counts) - counts)[own],
        episode=np.array([number for each in numbered for number in each.episodes], np.int64),
        episode_id=text(given["episode_id"]),
        iteration=np.array([packet.iteration for packet in packets], np.int32)[own],
        phase=text(packet.phase for packet in packets).take(own),
        runner=np.array([packet.runner for packet in packets], np.int32)[own],
        agent_id=_labels(given["agent"]),
        module_id=_labels(given["module"]),
        **{name: np.array(given[name], kind) for name, kind in _TYPES.items()},
        part=(np.array(given["block"], np.int32) + (np.cumsum(blocks) - blocks)[own]).astype("i4"),
    )
    return segments, [block for packet in packets for block in packet.blocks]


def _labels(labels: Sequence[Hashable]) -> Blobs:
    texts = {label: None if label is None else dumps(label) for label in set(labels)}
    return text(map(texts.get, labels))


def _with_last_infos(contents: Contents) -> Contents:
    """Each episode's last segment gets the last value of each scalar info in the chunk."""
    segments = contents.segments
    fields = {name: numbers_in(segments, name) for name in ("row", "length", "t")}
    fields["block"] = numbers_in(segments, "part")
    episodes, owners = np.unique(numbers_in(segments, "episode"), return_inverse=True)
    index, last = Index({}), np.zeros(len(episodes), np.int64)
    index.extend(len(episodes), {})
    last[owners] = np.arange(segments.rows)
    infos = LastInfos(index)
    infos.update(contents.parts, fields, owners)
    rows = np.where(last[owners] == np.arange(segments.rows), owners, len(episodes))
    columns = {path: concat([column, 1]).take(rows) for path, column in infos.columns().items()}
    tables = {**contents.tables, SEGMENTS: Block(segments.columns | columns, segments.rows)}
    return Contents(contents.start, contents.stop, tables, contents.parts)


def _other_tables(news: News, number: int) -> dict[str, Block]:
    def table(rows: int, **columns: Blobs | Array) -> Block:
        return table_of(rows, number=np.full(rows, number), **columns)

    tables = {}
    if news.curve:
        series, points = zip(*news.curve)
        figures = dict(zip(Point._fields, map(np.array, zip(*points))))
        tables[CURVE] = table(len(series), series=text(series), **figures)
    if news.statistics:
        by_key: dict[Key, Array] = {}
        for key, own in news.statistics:
            by_key[key] = merged(by_key[key], own) if key in by_key else own
        iterations, modules, names = zip(*by_key)
        tables[STATISTICS] = table(
            len(names),
            iteration=np.array(iterations),
            module_id=text(map(dumps, modules)),
            column=text(names),
            **dict(zip(MOMENTS, np.array(list(by_key.values())).T.copy())),
        )
    if news.results:
        iterations, names, values = zip(*news.results)
        tables[RESULTS] = table(
            len(names),
            iteration=np.array(iterations),
            name=text(names),
            value=np.array(values, float),
        )
    if news.totals:
        phases, iterations, names, values = zip(*news.totals)
        tables[TOTALS] = table(
            len(names),
            phase=text(phases),
            iteration=np.array(iterations),
            name=text(names),
            value=np.array(values, float),
        )
    return tables
