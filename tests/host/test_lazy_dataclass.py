"""A lazy dataclass behaves as a standard one does, whichever of its methods is called first."""

import copy
import dataclasses

import pytest

from wheelguard.host import lazy_dataclass

STANDARD = dataclasses.dataclass
LAZY = lazy_dataclass.dataclass


def define(for_base, dataclass):
    @for_base(frozen=True)
    class Base:
        name: str
        tags: tuple = dataclasses.field(default_factory=tuple, compare=False)

    @dataclass(frozen=True, kw_only=True)
    class Derived(Base):
        size: int

        def __post_init__(self):
            object.__setattr__(self, "size", abs(self.size))

    @dataclass
    class Changing:
        name: str

    @dataclass(eq=False)
    class Unique:
        name: str

    return Base, Derived, Changing, Unique


@pytest.fixture(params=[(STANDARD, STANDARD), (STANDARD, LAZY), (LAZY, LAZY)])
def classes(request):
    return define(*request.param)


def test_a_subclass_has_methods_of_its_own(classes):
    base, derived, _, _ = classes

    assert base("a") == base("a", ("ignored",)) != base("b")
    assert derived("a", size=-1) == derived("a", size=1) != derived("a", size=2)
    assert derived("a", size=1) != base("a")
    assert hash(derived("a", size=1)) == hash(("a", 1))
    assert repr(derived("a", size=1)) == "define.<locals>.Derived(name='a', tags=(), size=1)"
    assert dataclasses.replace(derived("a", size=1), name="b") == derived("b", size=1)


def test_wrong_arguments_are_refused(classes):
    _, derived, _, _ = classes

    with pytest.raises(TypeError, match="positional"):
        derived("a", (), 1)


def test_the_options_decide_equality_and_hashing(classes):
    _, _, changing, unique = classes
    one = unique("a")

    assert len({one, one, copy.copy(one)}) == 2
    assert changing("a") == changing("a")
    with pytest.raises(TypeError, match="unhashable"):
        hash(changing("a"))
