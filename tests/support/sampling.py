"""Keep CI short: it runs a sample of the cases that differ little."""

import pytest

EXHAUSTIVE = (pytest.mark.slow, pytest.mark.exhaustive)


def sampled(values, every):
    """Return the values as parameters, of which CI runs only the first and each ``every``-th."""
    cases = (each if hasattr(each, "marks") else pytest.param(each) for each in values)
    return [
        pytest.param(*case.values, id=case.id, marks=[*case.marks, *EXHAUSTIVE])
        if index % every
        else case
        for index, case in enumerate(cases)
    ]
