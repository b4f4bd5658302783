from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from rlinspect.rllib.remote.patches import Patches


class Greeter:
    def greet(self, name):
        return [name]


@given(st.permutations(range(4)))
def test_wrappers_come_off_in_any_order(order):
    greeter, sets = Greeter(), [Patches() for _ in order]
    for number, patches in enumerate(sets):
        patches.wrap(greeter, "greet", partial(lambda n, greet, name: [*greet(name), n], number))
    left = sorted(order)
    for number in order:
        sets[number].undo()
        left.remove(number)
        assert greeter.greet(name="x") == ["x", *left]
    assert vars(greeter) == {}
