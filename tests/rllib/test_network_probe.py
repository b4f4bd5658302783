import pytest
import torch
from torch import nn

from rlinspect.model.measurements import DEAD_UNITS, measurement
from rlinspect.model.outbox import Outbox
from rlinspect.rllib.remote.network_probe import NetworkProbe


@pytest.mark.parametrize(
    ("layer", "shape"),
    [(nn.Linear(3, 8), (3,)), (nn.Linear(3, 8), (5, 3)), (nn.Conv2d(3, 8, 1), (3, 4, 4))],
    ids=["rows", "sequences", "images"],
)
def test_the_share_of_dead_units_is_counted_over_several_updates(device, layer, shape):
    network, outbox = nn.Sequential(layer, nn.ReLU()).to(device), Outbox()
    with torch.no_grad():
        layer.weight.fill_(1)
        # Two units never fire, and two do for half of the updates.
        layer.bias.copy_(torch.tensor([-9.0, -9, -1, -1, 1, 1, 1, 1]))
    probe = NetworkProbe(outbox, outbox.report)
    for update in range(4):
        assert probe.is_due(1)
        with probe.watching(1, {"net": network}):
            network(torch.full((64, *shape), float(update % 2), device=device))
    (metrics,) = outbox.drain()
    assert metrics.values == {measurement("net", DEAD_UNITS, "1"): 0.25}
