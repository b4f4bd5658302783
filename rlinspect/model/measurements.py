"""Names in a store's metrics: RLlib's, and those of what rlinspect measures of a network."""

from __future__ import annotations

from collections.abc import Hashable

# A pattern for the start of a learner's metric, on either API stack. Its group is the module.
LEARNER_METRIC = "(?:learners|info/learner)/(.+?)/(?:learner_stats/)?"
MEASURED = "rlinspect/"
# Shares of one layer's units.
DEAD_UNITS, SATURATED_UNITS = "dead_units", "saturated_units"
WEIGHT_CHANGE = "weight_change"


def measurement(module_id: Hashable, kind: str, layer: str = "") -> str:
    return f"{MEASURED}{module_id}/{kind}" + f"/{layer}" * bool(layer)
