import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlinspect.model.recording import ByIteration
from rlinspect.store.by_iteration import IterationLog

ADDS = st.lists(
    st.tuples(
        st.integers(0, 60), st.dictionaries(st.sampled_from("abc"), st.integers(-9, 9), min_size=1)
    ),
    max_size=60,
)


def filled(adds, **options):
    log = IterationLog(**options)
    for iteration, values in adds:
        log.add("", ByIteration.of(iteration, values))
    iterations, names, values = log.get("")
    assert (np.diff(iterations) > 0).all()
    cells = zip(*np.nonzero(~np.isnan(values)))
    return log, {(iterations[row], names[column]): values[row, column] for row, column in cells}


@given(ADDS)
def test_the_last_number_of_each_iteration_and_name_stands(adds):
    expected = {(iteration, name): v for iteration, values in adds for name, v in values.items()}
    assert filled(adds, max_bytes=10**6)[1] == expected


@given(ADDS)
def test_sums_survive_a_tight_bound(adds):
    found = filled(adds, max_bytes=1000, summed=True)[1]
    for name in "abc":
        total = sum(values.get(name, 0) for _, values in adds)
        assert sum(value for key, value in found.items() if key[1] == name) == total


def test_past_its_bound_it_keeps_true_rows_from_the_first_to_the_last():
    log, found = filled([(n, {"a": n}) for n in range(5000)], max_bytes=8000)
    assert log.nbytes <= 8000
    assert all(iteration == value for (iteration, _), value in found.items())
    assert {0, *range(4900, 5000)} <= set(found.values())
