"""Measures the networks that learn, once an iteration, for the checks.

It only listens to forward passes that the learner makes anyway. One of its own could draw random
numbers or move a normalisation's statistics, and so change training.
"""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ...model.columns import Array
from ...model.events import Metrics, Sink
from ...model.measurements import DEAD_UNITS, SATURATED_UNITS, WEIGHT_CHANGE, measurement
from ...model.report import Report
from .host_copies import host_copy, wait_for_copies

_MIN_ROWS, _MAX_UPDATES, _MIN_UNITS = 256, 32, 8
# A unit is idle if it passes no gradient for this share of its inputs.
_IDLE = 0.99
_WEIGHTS_SAMPLED = 64
# In a loop of one's own, each update is an iteration. So later measurements wait for a pause.
_AT_ONCE, _PAUSE_SECONDS = 20, 1.0
# How RLlib's own networks name the parts that only the policy uses.
_POLICY_PARTS = ("pi.", "pi_encoder.", "_logits.", "action_model.")


class _Tally(NamedTuple):
    rows: int = 0
    # How many outputs a unit gave, which a convolution does for each pixel.
    outputs: int = 0
    # For each pass, how many of a unit's were flat. They may wait here for a later iteration.
    flat: tuple[Array, ...] = ()


def _is_flat(layer: nn.Module, output: torch.Tensor) -> torch.Tensor:
    if isinstance(layer, nn.ReLU):
        return output == 0
    return (output if isinstance(layer, nn.Tanh) else 2 * output - 1).abs() > 0.99


class NetworkProbe:
    def __init__(self, sink: Sink, report: Report) -> None:
        self._sink = sink
        self._guard = report.guarded(
            "networks", "rlinspect could not measure a network, so the checks may miss things."
        )
        self._measured, self._updates = -1, 0
        self._measurements, self._not_before = 0, 0.0
        # By module, kind, layer and width.
        self._flat: dict[tuple[Hashable, str, str, int], _Tally] = {}
        self._weights: dict[Hashable, torch.Tensor] = {}

    def is_due(self, iteration: int) -> bool:
        return iteration != self._measured and time.monotonic() >= self._not_before

    @contextmanager
    def watching(self, iteration: int, networks: Mapping[Hashable, Any]) -> Iterator[None]:
        """Around one update of these networks."""
        with ExitStack() as hooks:
            with self._guard:
                networks = {name: net for name, net in networks.items() if _is_plain(net)}
                for module_id, network in networks.items():
                    for name, layer in network.named_modules():
                        if type(layer) in (nn.ReLU, nn.Tanh, nn.Sigmoid):
                            listen = partial(self._count, module_id, name)
                            hooks.enter_context(layer.register_forward_hook(listen))
            yield
        self._updates += 1
        fewest = min((tally.rows for tally in self._flat.values()), default=_MIN_ROWS)
        if fewest >= _MIN_ROWS or self._updates >= _MAX_UPDATES:
            with self._guard:
                samples = {name: _weight_samples(net) for name, net in networks.items()}
                wait_for_copies()
                values = self._idle_units() | self._weight_changes(samples)
                self._sink.take(Metrics(iteration, values))
            self._measured, self._updates, self._flat = iteration, 0, {}
            self._measurements += 1
            if self._measurements >= _AT_ONCE:
                self._not_before = time.monotonic() + _PAUSE_SECONDS

    def _count(self, module_id: Hashable, name: str, layer: Any, _: Any, output: Any) -> None:
        with self._guard:
            # That leaves out target networks.
            if not output.requires_grad or output.ndim < 2:
                return
            flat = _is_flat(layer, output.detach())
            # A convolution's units are its channels.
            if flat.ndim > 2:
                flat = (flat.movedim(1, -1) if flat.ndim == 4 else flat).flatten(0, -2)
            kind = DEAD_UNITS if isinstance(layer, nn.ReLU) else SATURATED_UNITS
            outputs, units = flat.shape
            so_far = self._flat.get(key := (module_id, kind, name, units), _Tally())
            counts = (*so_far.flat, host_copy(flat.sum(0)))
            self._flat[key] = _Tally(so_far.rows + len(output), so_far.outputs + outputs, counts)

    def _idle_units(self) -> dict[str, float]:
        return {
            measurement(module_id, kind, layer): float(np.mean(sum(flat) >= _IDLE * outputs))
            for (module_id, kind, layer, units), (rows, outputs, flat) in self._flat.items()
            if rows >= _MIN_ROWS and units >= _MIN_UNITS
        }

    def _weight_changes(self, samples: Mapping[Hashable, list[Array]]) -> dict[str, float]:
        """Since the last measurement, as a share of the weights' size."""
        changes = {}
        for module_id, own in samples.items():
            if own:
                before, now = self._weights.get(module_id), torch.from_numpy(np.concatenate(own))
                self._weights[module_id] = now
                if before is not None and before.shape == now.shape:
                    change = (now - before).norm() / before.norm()
                    changes[measurement(module_id, WEIGHT_CHANGE)] = float(change)
        return changes


def _is_plain(network: Any) -> bool:
    """A hook would make torch compile a network anew."""
    return isinstance(network, nn.Module) and not any(
        isinstance(part, torch.jit.ScriptModule) or hasattr(part, "dynamo_ctx")
        for part in network.modules()
    )


def _weight_samples(network: nn.Module) -> list[Array]:
    trained = {name: p for name, p in network.named_parameters() if p.requires_grad}
    own = [p for name, p in trained.items() if name.startswith(_POLICY_PARTS)]
    flats = (weights.detach().flatten() for weights in own or trained.values())
    # An odd stride does not keep to one column of a matrix.
    return [host_copy(flat[:: len(flat) // _WEIGHTS_SAMPLED | 1].float()) for flat in flats]
