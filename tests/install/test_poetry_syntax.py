"""Poetry's syntax for versions."""

import pytest

from wheelguard.install.projects import poetry_syntax


@pytest.mark.parametrize(
    ("constraint", "inside", "outside"),
    [
        ("^1.2.3", "1.9", "2.0"),
        ("^0.2.3", "0.2.9", "0.3"),
        ("^0.0", "0.0.7", "0.1"),
        ("~1.2", "1.2.5", "1.3"),
        ("~1", "1.7", "2"),
        ("1.2.*", "1.2.1", "1.3"),
        (">= 2.7, !=3.0.* || ^1", "1.5", "3.0.1"),
        (">=3.6.*", "3.7", "3.5"),
    ],
)
def test_poetrys_constraints(constraint, inside, outside):
    assert poetry_syntax.allows(constraint, inside)
    assert not poetry_syntax.allows(constraint, outside)
