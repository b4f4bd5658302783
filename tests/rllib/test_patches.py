import copy
import inspect
import pickle
import threading
from functools import partial
from unittest.mock import Mock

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


def test_a_wrapper_has_the_signature_of_a_method_that_states_its_own():
    class Stating:
        def greet(self, *args):
            pass

        greet.__signature__ = inspect.signature(Greeter.greet)

    Patches().wrap(greeter := Stating(), "greet", lambda greet, *args: greet(*args))
    assert str(inspect.signature(greeter.greet)) == "(name)"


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


def fresh_greeter(layers=2):
    """Its class may be changed. Each of its wrappers adds its own number."""
    base = type("Base", (Greeter,), {})
    greeter, sets = type("Kind", (base,), {})(), [Patches() for _ in range(layers)]
    for number, patches in enumerate(sets):
        patches.wrap(greeter, "greet", partial(lambda n, greet, name: [*greet(name), n], number))
    return greeter, sets


def replace_on_class(greeter):
    type(greeter).greet = lambda self, name: [name, "class"]


def replace_on_base(greeter):
    type(greeter).__base__.greet = lambda self, name: [name, "base"]


def extend_through_the_object(greeter):
    earlier = greeter.greet
    type(greeter).greet = lambda self, name: [*earlier(name), "extended"]


def replace_with_a_static_method(greeter):
    type(greeter).greet = staticmethod(lambda name: [name, "static"])


def replace_with_a_mock(greeter):
    type(greeter).greet = Mock(side_effect=lambda name: [name, "mock"])


def restore_class(greeter):
    if "greet" in vars(type(greeter)):
        del type(greeter).greet


CHANGES = [
    replace_on_class,
    replace_on_base,
    extend_through_the_object,
    replace_with_a_static_method,
    replace_with_a_mock,
    restore_class,
]


@given(st.lists(st.sampled_from(CHANGES), max_size=5), st.permutations(range(3)))
def test_a_change_to_the_class_acts_as_it_does_without_wrappers(changes, order):
    (plain, _), (greeter, sets) = fresh_greeter(0), fresh_greeter(3)
    sets[order[0]].undo()
    for change in changes:
        change(plain), change(greeter)
        for _ in range(2):
            assert greeter.greet("x") == [*plain.greet("x"), *sorted(order[1:])]
    for number in order[1:]:
        sets[number].undo()
    assert vars(greeter) == {}


def test_a_method_of_the_objects_own_still_hides_the_class():
    greeter, _ = fresh_greeter()
    earlier = greeter.greet
    greeter.greet = lambda name: [*earlier(name), "own"]
    replace_on_class(greeter)
    assert greeter.greet("x") == ["x", 0, 1, "own"]


@given(st.lists(st.sampled_from(CHANGES), max_size=3), st.permutations(range(3)), st.booleans())
def test_only_a_change_to_the_object_counts_as_overwriting(changes, order, deletes):
    greeter, sets = fresh_greeter(3)
    undone, *kept = (sets[number] for number in order)
    undone.undo()
    for change in changes:
        change(greeter)
        greeter.greet("x")
    assert [patches.overwritten() for patches in sets] == [[], [], []]
    if deletes:
        del greeter.greet
    else:
        greeter.greet = list
    later = Patches()
    later.wrap(greeter, "greet", lambda greet, name: greet(name))
    assert [patches.overwritten() for patches in kept] == [[(greeter, "greet")]] * 2
    assert undone.overwritten() == later.overwritten() == []
