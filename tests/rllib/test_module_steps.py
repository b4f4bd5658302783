import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rlinspect.model.copier import Copier
from rlinspect.model.packet import MODEL, MODEL_ACTION, MODEL_OBS, OBS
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
    log.start(obs, {})
    calls = [keys for length, keys in stretches for _ in range(length)]
    outcomes = np.zeros(envs), np.zeros(envs, bool), np.zeros(envs, bool)
    for t, keys in enumerate(calls):
        marks = 1 + t * envs + np.arange(envs)
        outputs = keys and {key: marks if key == "actions" else list(marks) for key in keys}
        view = list(obs), outputs, 0
        log.add(list("xyz"[:envs]), np.zeros(envs, int), obs, outcomes, {}, more=view)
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


@settings(max_examples=60)
@given(
    st.sampled_from([(3,), (5000,), (64, 64, 4)]),
    st.integers(1, 3),
    st.none() | st.integers(0, 200),
    st.booleans(),
)
def test_what_the_module_saw_is_kept_only_if_one_value_differs(shape, envs, changed, nested):
    calls, path = 12, ("x",) * nested
    shown = np.random.default_rng(0).integers(0, 2, (calls + 1, envs, *shape)).astype(np.float32)
    seen = shown[:-1].copy()
    if changed is not None:
        seen[changed % calls, changed % envs].flat[-1] += 1

    def wrapped(value):
        return {"x": value} if nested else value

    log = ModuleSteps(Copier(print), envs)
    log.start(wrapped(shown[0]), {})
    outcomes = np.zeros(envs), np.zeros(envs, bool), np.zeros(envs, bool)
    for obs, rows in zip(shown[1:], seen):
        view = list(map(wrapped, rows)), None, 0
        log.add(list("xyz"[:envs]), np.zeros(envs), wrapped(obs), outcomes, {}, more=view)
    (block,), segments, _ = log.cut(last=True)
    assert (MODEL_OBS + path in block.columns) == (changed is not None)
    for root, truth in ((OBS, shown), (MODEL_OBS, seen))[: 1 + (changed is not None)]:
        for segment in segments:
            own = block.columns[root + path].take(segment.row + np.arange(len(truth)))
            np.testing.assert_array_equal(own.tolist(), truth[:, segment.env_index])
