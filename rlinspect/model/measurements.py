"""The names of what rlinspect measures of a network, which are kept among RLlib's metrics."""

from __future__ import annotations

from collections.abc import Hashable

MEASURED = "rlinspect/"
# Shares of one layer's units.
DEAD_UNITS, SATURATED_UNITS = "dead_units", "saturated_units"
WEIGHT_CHANGE = "weight_change"


def measurement(module_id: Hashable, kind: str, layer: str = "") -> str:
    return f"{MEASURED}{module_id}/{kind}" + f"/{layer}" * bool(layer)
