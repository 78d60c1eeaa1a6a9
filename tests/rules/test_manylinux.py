"""Which of auditwheel's policies applies to a wheel."""

import pytest

from wheelguard.rules import manylinux


@pytest.mark.parametrize(
    ("tags", "name"),
    [
        ("manylinux1_x86_64", "manylinux_2_5"),
        ("manylinux2014_aarch64", "manylinux_2_17"),
        ("manylinux_2_18_x86_64", "manylinux_2_17"),
        ("manylinux_2_17_x86_64 manylinux_2_28_x86_64", "manylinux_2_28"),
        ("musllinux_1_1_x86_64", "musllinux_1_1"),
    ],
)
def test_a_tag_gets_the_newest_policy_that_it_meets(tags, name):
    assert manylinux.policy_name(frozenset(tags.split())) == name
