"""A probe that cannot run leaves a check clean only if the release lacks what the probe calls."""

import pytest

from tests.support.lab import Package
from tests.support.sampling import sampled

FAULTS = [
    "def ZstdCompressor(): None + 1",
    "def ZstdCompressor(): return None",
    "def ZstdCompressor(): import os; os.gone",
    "def ZstdCompressor(): import gone",
    "def ZstdCompressor(): int(1, 2, 3)",
    "ZstdCompressor = None",
]
LACKS = [
    "",
    "def __getattr__(name): raise AttributeError(name)",
    "def ZstdCompressor(level): pass",
    "def ZstdCompressor(): raise NotImplementedError",
]


def checked(check, source):
    result = check(Package("zstandard", {"zstandard/__init__.py": source}))
    outcomes = {probe["name"]: probe["outcome"] for probe in result.run("zstandard")["probes"]}
    assert (outcomes["zstandard.round-trip"], result.status) == ("unavailable", 0)
    return result


@pytest.mark.parametrize("source", sampled(FAULTS, every=len(FAULTS)))
def test_a_fault_in_the_package_counts_as_not_tested(check, source):
    [note] = checked(check, source)["untested"]

    assert "The probe zstandard.round-trip could not run" in note


@pytest.mark.parametrize("source", sampled(LACKS, every=len(LACKS)))
def test_what_a_release_lacks_is_not_counted(check, source):
    assert checked(check, source)["untested"] == []
