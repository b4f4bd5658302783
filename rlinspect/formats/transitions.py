"""Collects the rows of RLlib's batches as stored columns, whichever format they came in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..model.columns import Array, Columns, Dense, Path, from_array
from ..model.copier import Copier
from ..model.packet import ACTION, INFO, MODEL, OBS, REWARD, TERMINATED, TRUNCATED, Block
from ..model.rows import to_columns
from ..model.values import path_name
from .errors import ContentError
from .limits import require_within_limits
from .packed import is_packed, unpack
from .pickles import Pickles

# A row here is a whole transition. These roots exist only until the rows are stitched together.
NEXT_OBS: Path = ("next_obs",)
INFO_BEFORE: Path = ("info_before",)
OWNER: Path = ("owner",)
TIME: Path = ("time",)
DECIDED_AT: Path = ("decided_at",)
ENDING: Path = ("ending",)
FOLDER: Path = ("folder",)
ORDER: Path = ("order",)
UNKNOWN_TIME = -(2**62)

_ROOTS = {"obs": OBS, "new_obs": NEXT_OBS, "actions": ACTION}
_FLAGS = {"terminateds": TERMINATED, "dones": TERMINATED, "truncateds": TRUNCATED}
# Read apart, or only bookkeeping, or copies of other columns. Recurrent inputs are per sequence.
_NOT_MODEL_OUTPUTS = frozenset(
    {"rewards", "infos", "infos_before", "t", "eps_id", "agent_id", "agent_index", "module_id"}
    | {"type", "count", "unroll_id", "env_id", "prev_actions", "prev_rewards", "seq_lens"}
)
_JOIN_EVERY = 256


class Owner(NamedTuple):
    """Whose rows these are. Rows without an episode id are told apart by their file."""

    episode_id: str | None
    agent: Hashable
    module: Hashable
    file: int


class Transitions:
    def __init__(self, notify: Callable[[str, str], None], names: Mapping[str, str]) -> None:
        """`names` gives the files' own name for any of RLlib's columns."""
        self.count = 0
        self.owners: dict[Owner, int] = {}
        # Set by the caller, to numbers that stand for the file being read and for its folder.
        self.file = self.folder = 0
        self.notify = notify
        self.pickles = Pickles()
        self._names = names
        self._copier = Copier(notify)
        self._joined: dict[Hashable, list[Block]] = defaultdict(list)
        self._fresh: dict[Hashable, list[Block]] = defaultdict(list)

    def name_in(self, columns: Container[str], ours: str) -> str:
        """What data with these columns calls one of RLlib's."""
        theirs = self._names.get(ours, ours)
        return theirs if theirs in columns else ours

    def add(
        self,
        batch: Mapping[str, Any],
        module: Hashable = None,
        *,
        before: Mapping[Path, Any] | None = None,
        decided_at: Any = None,
    ) -> None:
        """Take in a batch by RLlib's column names.

        `infos` are those that the actions returned, `infos_before` those that came with `obs`. `before`
        has more that came with `obs`, by its root. `decided_at` is each decision's env step.
        """
        batch = {k: self._unpacked(k, v) for k, v in self._renamed(batch).items()}
        batch = {name: values for name, values in batch.items() if values is not None}
        _require_columns(batch)
        rewards = _numbers(batch, "rewards", None).astype(np.float64)
        rows = len(rewards)
        columns: Columns = {REWARD: Dense(rewards)}
        for name, values in batch.items():
            if name in _ROOTS:
                columns |= self._columns(name, values, _ROOTS[name], rows)
            elif not (name in _FLAGS or name in _NOT_MODEL_OUTPUTS or name.startswith("state_in")):
                columns |= self._columns(name, values, (*MODEL, name), rows)
        columns |= self._infos(batch, rows)
        for root, values in (before or {}).items():
            columns |= {} if values is None else self._columns(path_name(root), values, root, rows)
        if decided_at is not None:
            columns[DECIDED_AT] = Dense(
                _numbers({"env_t": decided_at}, "env_t", rows).astype(np.int64)
            )
        if not rows:
            return
        ending = np.zeros(rows, np.int8)
        for name in _FLAGS.keys() & batch.keys() - ({"dones"} if "terminateds" in batch else set()):
            ending[_numbers(batch, name, rows) != 0] |= _FLAGS[name]
        time = _numbers(batch, "t", rows) if "t" in batch else np.full(rows, UNKNOWN_TIME)
        columns |= {
            ENDING: Dense(ending),
            TIME: Dense(time.astype(np.int64)),
            OWNER: Dense(self._owners(batch, module, rows)),
            FOLDER: Dense(np.full(rows, self.folder, np.int32)),
            ORDER: Dense(np.arange(self.count, self.count + rows)),
        }
        self.count += rows
        spaces = _spaces(columns)
        self._fresh[spaces].append(Block(columns, rows))
        if len(self._fresh[spaces]) >= _JOIN_EVERY:
            self._joined[spaces].append(Block.join(self._fresh.pop(spaces)))

    def take_blocks(self) -> list[Block]:
        """All rows, in one block for each shape of observations and actions."""
        return [
            Block.join(self._joined.pop(spaces, []) + self._fresh.pop(spaces, []))
            for spaces in dict.fromkeys([*self._joined, *self._fresh])
        ]

    def _renamed(self, batch: Mapping[str, Any]) -> Mapping[str, Any]:
        """A column that the schema names takes the place of one that has RLlib's name already."""
        named = {ours: batch[theirs] for ours, theirs in self._names.items() if theirs in batch}
        used = set(self._names.values()) - {*_ROOTS, *_FLAGS, *_NOT_MODEL_OUTPUTS}
        return {name: values for name, values in batch.items() if name not in used} | named

    def _unpacked(self, name: str, values: Any) -> Any:
        """A column is packed whole, or row by row, or not at all."""
        try:
            if is_packed(values):
                values = unpack(values, self.pickles)
            if isinstance(values, np.ndarray) and values.dtype.kind in "OSU" and values.ndim:
                values = values.tolist()
            if isinstance(values, list) and values and is_packed(values[0]):
                values = [unpack(v, self.pickles) if is_packed(v) else v for v in values]
        except ContentError as error:
            raise ContentError(f"in the column {name!r}, {error}") from error.__cause__
        return values

    def _columns(self, name: str, values: Any, path: Path, rows: int) -> Columns:
        if isinstance(values, list) and len(values) != rows and _is_tuple(name, values, rows):
            values = tuple(values)
        if isinstance(values, (dict, tuple)):
            require_within_limits(values)
            parts = values.items() if isinstance(values, dict) else _positions(values)
            return {
                leaf: column
                for key, part in parts
                for leaf, column in self._columns(name, part, (*path, key), rows).items()
            }
        _require_length(name, values, rows)
        array = _as_array(values)
        if array is not None:
            return {path: from_array(array)}
        if name in _ROOTS and any(value is None for value in values):
            raise ContentError(f"the column {name!r} has a null where a value should be.")
        if name in _ROOTS and (array := _nulls_as_nan(values)) is not None:
            self.notify(
                f"nulls:{name}",
                f"The column {name!r} has nulls among its numbers, which are read as NaN. pandas "
                "writes both NaN and infinity to JSON as null.",
            )
            return {path: from_array(array)}
        if name in _ROOTS and _are_quoted_numbers(values):
            raise ContentError(f"the column {name!r} has numbers in quotes. Write them without.")
        return self._copied([None if v is None else (v,) for v in values], path)

    def _copied(self, boxed: list[tuple[Any] | None], path: Path) -> Columns:
        require_within_limits(boxed)
        return to_columns([(box and self._copier.copy(box[0], path, {})) or None for box in boxed])

    def _infos(self, batch: Mapping[str, Any], rows: int) -> Columns:
        after, before = batch.get("infos"), batch.get("infos_before")
        for given in (after, before):
            if isinstance(given, list) and len(given) == rows + 1:
                after, before = given[1:], given[:-1]
        columns: Columns = {}
        for infos, root in ((after, INFO), (before, INFO_BEFORE)):
            if isinstance(infos, dict):
                found = self._columns("infos", infos, INFO, rows)
            elif infos is not None:
                _require_length("infos", infos, rows)
                if not all(isinstance(info, (dict, type(None))) for info in infos):
                    self.notify("infos", "Some infos are not dicts, and were left out.")
                boxed = [(info,) if isinstance(info, dict) and info else None for info in infos]
                found = self._copied(boxed, INFO) if any(boxed) else {}
            else:
                continue
            columns |= {(*root, *path[1:]): column for path, column in found.items()}
        return columns

    def _owners(self, batch: Mapping[str, Any], module: Hashable, rows: int) -> Array:
        agent = "agent_id" if "agent_id" in batch else "agent_index"
        labels = [_labels(batch, name, rows) for name in ("eps_id", agent, "module_id")]
        changes = np.any([label[1:] != label[:-1] for label in labels], axis=0)
        starts = np.flatnonzero(np.concatenate([[True], changes]))
        codes = []
        for episode_id, agent_id, module_id in zip(*(label[starts].tolist() for label in labels)):
            owner = Owner(
                None if episode_id is None else str(episode_id),
                agent_id,
                module if module_id is None else module_id,
                self.file if episode_id is None else 0,
            )
            codes.append(self.owners.setdefault(owner, len(self.owners)))
        return np.repeat(np.array(codes, np.int32), np.diff(starts, append=rows))


def _positions(parts: tuple[Any, ...]) -> list[tuple[Hashable, Any]]:
    return [((i,), part) for i, part in enumerate(parts)]


def _is_tuple(name: str, values: list[Any], rows: int) -> bool:
    """JSON writes a Tuple space's batch as a list of its parts. A short Box column is not one."""
    if not values or not all(isinstance(part, list) and len(part) == rows for part in values):
        return False
    array = _as_array(values)
    return array is None or (name == "actions" and array.dtype.kind == "i")


def _are_quoted_numbers(values: list[Any]) -> bool:
    try:
        array = np.asarray(values)
        return array.dtype.kind == "U" and array.astype(float).size > 0
    except ValueError:
        return False


def _nulls_as_nan(values: Any) -> Array | None:
    """Rows of numbers and nulls as one array, or None if they are anything else."""
    try:
        cells = np.array(values, object)
    except ValueError:
        return None
    kinds = set(map(type, cells.ravel()))
    return cells.astype(float) if type(None) in kinds <= {int, float, type(None)} else None


def _as_array(values: Any) -> Array | None:
    if isinstance(values, list) and values and isinstance(values[0], (dict, tuple, str, bytes)):
        return None
    try:
        array = np.asarray(values)
    except ValueError:
        return None
    return array if array.dtype.kind in "biufc" else None


def _require_columns(batch: Mapping[str, Any]) -> None:
    missing = [name for name in (*_ROOTS, "rewards") if name not in batch]
    if not ("terminateds" in batch or "dones" in batch):
        missing.append("terminateds")
    if missing:
        raise ContentError(
            f"there is no column {' or '.join(map(repr, missing))}. RLlib's data needs obs, actions, "
            f"rewards, new_obs, and terminateds or dones; this has {str(sorted(batch))[1:-1][:400]}."
        )


def _require_length(name: str, values: Any, rows: int | None) -> None:
    if not (isinstance(values, list) or (isinstance(values, np.ndarray) and values.ndim)):
        raise ContentError(
            f"the column {name!r} is neither a list nor a packed array: {str(values)[:40]!r}."
        )
    if rows is not None and len(values) != rows:
        raise ContentError(
            f"the column {name!r} has {len(values):,} rows, but 'rewards' has {rows:,}. All columns "
            "of a batch must be of one length."
        )


def _numbers(batch: Mapping[str, Any], name: str, rows: int | None) -> Array:
    values = batch[name]
    _require_length(name, values, rows)
    array = _as_array(values)
    if array is None or array.size != len(array) or array.dtype.kind == "c":
        odd = next((v for v in values if not isinstance(v, (int, float, np.number))), values[0])
        shown = repr(odd)[:40] if isinstance(odd, (str, type(None))) else f"a {type(odd).__name__}"
        raise ContentError(f"the column {name!r} must hold one number a row, but has {shown}.")
    return array.reshape(len(array))


def _labels(batch: Mapping[str, Any], name: str, rows: int) -> Array:
    if name not in batch:
        return np.full(rows, None)
    _require_length(name, batch[name], rows)
    labels = batch[name].tolist() if isinstance(batch[name], np.ndarray) else batch[name]
    kinds = set(map(type, labels))
    if float in kinds:
        labels = [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]
    if not kinds <= {str, int, float, type(None)}:
        raise ContentError(f"the column {name!r} must hold one number or text a row.")
    return np.fromiter(labels, object, rows)


def _spaces(columns: Columns) -> Hashable:
    shapes = {
        path: column.shape if isinstance(column, Dense) else column.codec
        for path, column in columns.items()
        if path[:1] in (OBS, NEXT_OBS, ACTION)
    }
    for path, shape in shapes.items():
        if path[:1] == OBS and isinstance(shape, tuple):
            following = shapes.get((*NEXT_OBS, *path[1:]))
            if isinstance(following, tuple) and following != shape:
                raise ContentError(
                    f"{path_name(path)} has the shape {shape} in 'obs' and {following} in 'new_obs'."
                )
    return frozenset(item for item in shapes.items() if item[0][:1] != NEXT_OBS)
