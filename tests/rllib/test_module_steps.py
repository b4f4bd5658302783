import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rlinspect.model.packet import MODEL, MODEL_ACTION
from rlinspect.model.values import Copier
from rlinspect.rllib.remote.module_steps import ModuleSteps

# Stretches of calls, each with the outputs that the module gave in it.
STRETCHES = st.lists(
    st.tuples(st.integers(1, 50), st.none() | st.sets(st.sampled_from(["actions", "a", "b"]))),
    min_size=1,
    max_size=5,
)


@settings(max_examples=60)
@given(STRETCHES, st.integers(1, 3), st.sampled_from([1, 30_000]))
def test_outputs_that_come_and_go_stay_with_their_steps(stretches, envs, obs_size):
    log, obs = ModuleSteps(Copier(print), envs), np.zeros((envs, obs_size), np.float32)
    log.start(obs, [None] * envs)
    calls = [keys for length, keys in stretches for _ in range(length)]
    outcomes = np.zeros(envs), np.zeros(envs, bool), np.zeros(envs, bool)
    for t, keys in enumerate(calls):
        marks = 1 + t * envs + np.arange(envs)
        outputs = keys and {key: marks if key == "actions" else list(marks) for key in keys}
        view = list(obs), outputs, 0
        log.add(list("xyz"[:envs]), np.zeros(envs, int), obs, outcomes, [None] * envs, view)
    (block,), segments, _ = log.cut(last=True)
    assert len(segments) == envs
    for key, path in (("actions", MODEL_ACTION), ("a", (*MODEL, "a")), ("b", (*MODEL, "b"))):
        has = [key in (keys or ()) for keys in calls]
        assert (path in block.columns) == any(has)
        for segment in segments if any(has) else ():
            own = block.columns[path].take(segment.row + 1 + np.arange(len(calls)))
            assert own.mask().tolist() == has
            marks = 1 + np.flatnonzero(has) * envs + segment.env_index
            assert own.values[has].tolist() == marks.tolist()
