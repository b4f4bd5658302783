"""Integrated gradients (Sundararajan, Taly and Yan, 2017), from an input of zeros."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tree

from ...errors import UnsupportedError
from ...model.values import to_numpy

# Of Gauss-Legendre quadrature along the straight path.
_POINTS = 64


class _WithGradients(torch.overrides.TorchFunctionMode):
    """RLlib's modules act inside `torch.no_grad()`, and that is the pass to be explained."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch.enable_grad():
            return function(*args, **(kwargs or {}))


def chosen_output(
    target: str,
    space: gym.Space[Any],
    action: Any,
    *,
    value: Any,
    q: Any,
    logp: Callable[[Any], Any] | None,
    mean: Callable[[], Any] | None,
) -> torch.Tensor:
    """What stands for the target, among the outputs that a network has."""
    if q is not None:
        if not isinstance(space, gym.spaces.Discrete):
            return q
        taken = q.reshape(-1)[int(action)]
        return taken if target == "value" else taken - q.mean()
    if target == "value" and value is not None:
        return value
    if target == "action" and logp is not None and mean is not None:
        # RLlib draws a Box of whole numbers as it does a MultiDiscrete.
        continuous = isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating)
        return mean() if continuous else logp(action)
    lacking = "critic" if target == "value" else "action distribution"
    raise UnsupportedError(
        f"This module has no {lacking}, so there is no {target} to explain. One that a runner holds "
        "lacks its critic: give the algorithm or a checkpoint in its place."
    )


def integrated_gradients(output: Callable[[Any], torch.Tensor], obs: Any) -> Any:
    """Each input's share in how far the output is from that of zeros, in the nesting of `obs`.

    An output of several numbers counts along the direction in which it moves. Masks and whole
    numbers other than pixels have no values in between, so they stay as they are, and get NaN.
    """
    if torch.is_inference_mode_enabled():
        raise UnsupportedError(
            "explain needs gradients, which torch.inference_mode() turns off. Call it outside that."
        )
    paths, given = zip(*tree.flatten_with_path(obs))
    ends = {
        place: leaf.float()
        for place, (path, leaf) in enumerate(zip(paths, given))
        if (leaf.is_floating_point() or leaf.dtype == torch.uint8) and "action_mask" not in path
    }

    def at(share: float) -> tuple[torch.Tensor, list[torch.Tensor]]:
        inputs = {place: (end * share).requires_grad_() for place, end in ends.items()}
        with _WithGradients():
            # A module may write into its input.
            leaves = [inputs.get(place, leaf).clone() for place, leaf in enumerate(given)]
            return output(tree.unflatten_as(obs, leaves)).reshape(-1), list(inputs.values())

    moved = (at(1)[0] - at(0)[0]).detach()
    direction = moved / moved.norm().clamp(min=1e-30) if len(moved) > 1 else torch.ones(1)
    totals = {place: torch.zeros_like(end) for place, end in ends.items()}
    for point, weight in zip(*np.polynomial.legendre.leggauss(_POINTS)):
        result, inputs = at((point + 1) / 2)
        if not (inputs and result.requires_grad):
            raise UnsupportedError(
                "No gradient leads from this module's output to its observation, so it cannot be "
                "explained. Edit the observation in a step table, and give that to predict."
            )
        gradients = torch.autograd.grad(result, inputs, direction.to(result), allow_unused=True)
        for place, gradient in zip(ends, gradients):
            totals[place] += 0 if gradient is None else gradient * (weight / 2)
    shares = [
        to_numpy(totals[place] * ends[place]) if place in ends else np.full(leaf.shape, np.nan)
        for place, leaf in enumerate(given)
    ]
    return tree.unflatten_as(obs, shares)
