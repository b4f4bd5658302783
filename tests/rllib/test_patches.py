import copy
import pickle
import threading
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlinspect.capture.patches import Patches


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


class CopiesItself(Greeter):
    def __deepcopy__(self, memo):
        twin = memo[id(self)] = CopiesItself()
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def greet(self, name):
        return [name, id(self)]


def wrapped(greeter):
    lock = threading.Lock()
    for _ in range(2):
        Patches().wrap(greeter, "greet", lambda greet, name: [*greet(name), lock])
    return greeter


class WithSlots(Greeter):
    __slots__ = ("volume",)

    def __init__(self):
        self.volume = 3


@pytest.mark.parametrize("kind", [Greeter, WithSlots])
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_has_no_wrappers(clone, kind):
    greeter = kind()
    greeter.language, greeter._rlinspect_tap = "en", threading.Lock()
    assert vars(clone(wrapped(greeter))) == {"language": "en"}
    assert len(greeter.greet("x")) == 3


def test_an_object_that_copies_itself_gets_its_own_methods():
    twin = copy.deepcopy(wrapped(CopiesItself()))
    assert twin.greet("x") == ["x", id(twin)]
