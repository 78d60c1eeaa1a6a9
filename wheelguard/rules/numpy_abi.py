"""An extension was built for another NumPy ABI."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator

from wheelguard.actions.packages import PinWithinBound
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.execution.records import Failure
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.numpy_use import NumpyUse
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk, Scope
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.parties import plain_copy
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

#: The extension module that has NumPy's C API, under each path that it has had.
_API_MODULE = re.compile(r"numpy/_?core/_?multiarray(_umath)?\.")
_NUMPY_2 = (2,)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find incompatible extensions: in the files, or for old Cython modules, by their error."""
    numpy = process.catalog.site.shared(_api_provider)
    if numpy is None:
        return
    release = _release(numpy)
    refusing: dict[Dist, list[BinaryFile]] = defaultdict(list)
    misreading: dict[Dist, list[BinaryFile]] = defaultdict(list)
    for file in process.files:
        if file.owner is None or file.owner is numpy:
            continue
        if _refuses(file.traits.numpy, release):
            refusing[file.owner].append(file)
        elif file.traits.numpy.misreads_2 and release >= _NUMPY_2:
            misreading[file.owner].append(file)

    clues = []
    failure = process.failure_saying(PATTERNS["numpy-abi"])
    if failure:
        clues = re.findall(PATTERNS["numpy-abi"], failure.text)
        failed = _complaining_file(process, failure) or process.last_opened(failure, without=numpy)
        if failed and failed.owner:
            # The run shows which distribution has refused, even if its files do not.
            refusing = {failed.owner: refusing.get(failed.owner, [failed])}

    for dist, files in refusing.items():
        yield _hazard(process, dist, files, numpy, clues=clues)
    for dist, files in misreading.items():
        if dist not in refusing:
            yield _silent_hazard(process, dist, files, numpy)


def _complaining_file(process: ProcessView, failure: Failure) -> BinaryFile | None:
    """Return the extension that raised. It may have opened others, which passed, before that."""
    for complaint in reversed(process.complaints):
        is_about_numpy = re.search(PATTERNS["numpy-abi"], complaint.text) is not None
        if complaint.is_raised and is_about_numpy and complaint.text in failure.text:
            return process.catalog.get(complaint.file)
    return None


def _api_provider(site: Site) -> Dist | None:
    """Return the distribution that provides NumPy's C API."""
    candidates = [
        *site.native_files_like("_multiarray_umath"),
        *site.native_files_like("multiarray"),
    ]
    for dist, file in candidates:
        if _API_MODULE.match(file):
            return dist
    return None


def _release(dist: Dist) -> tuple[int, ...]:
    """Return a distribution's major and minor version."""
    numbers = re.findall(r"\d+", dist.version)
    return tuple(int(number) for number in numbers[:2])


def _refuses(use: NumpyUse, release: tuple[int, ...]) -> bool:
    """Say whether an extension fails to import under a release of NumPy."""
    if use.refuses_2 and release >= _NUMPY_2:
        return True
    return use.oldest is not None and release < use.oldest


def _hazard(
    process: ProcessView, dist: Dist, files: list[BinaryFile], numpy: Dist, *, clues: list[str]
) -> Hazard:
    built_for, requirement = _wanted_numpy(files, numpy)
    explanation = (
        f"The code in {listing([file.label for file in files])} expects NumPy's C structures "
        "to have the layout that they had at build time. No import order helps, because the "
        "dynamic loader is not involved."
    )

    if any(file.traits.numpy.misreads_2 for file in files):
        change = "build with bindings that support NumPy 2, such as pybind11 2.12 or later"
    else:
        change = "build against NumPy 2, and declare the oldest NumPy you support"
    actions = [
        PinWithinBound(requirement, order=process.order),
        *fixes.pin([dist], f"the build matches {numpy.name} {numpy.version}"),
        fixes.rebuild(dist, change),
    ]

    signs = FailureSigns(
        affects=process.targets_using(file.path for file in files),
        clues=frozenset(clues),
        is_decisive=bool(clues),
    )
    return Hazard(
        rule="numpy-abi",
        risk=Risk.LIKELY,
        summary=f"{dist.name} was built for {built_for}, not for {numpy.name} {numpy.version}",
        explanation=explanation,
        distributions=(numpy.name, dist.name),
        copies=tuple(plain_copy(file) for file in files),
        fixes=tuple(actions),
        signs=signs,
        scope=Scope.PROCESS,
    )


def _wanted_numpy(files: list[BinaryFile], numpy: Dist) -> tuple[str, str]:
    """Return the NumPy that some extensions were built for: in words, and as a requirement."""
    release = _release(numpy)
    lower_bounds = [file.traits.numpy.oldest for file in files if file.traits.numpy.oldest]
    if lower_bounds and release < max(lower_bounds):
        major, minor = max(lower_bounds)
        return f"NumPy {major}.{minor} or later", f"{numpy.name}>={major}.{minor}"
    if release >= _NUMPY_2:
        return "NumPy 1", f"{numpy.name}<2"
    return "another NumPy release", f"{numpy.name}>{numpy.version}"


def _silent_hazard(
    process: ProcessView, dist: Dist, files: list[BinaryFile], numpy: Dist
) -> Hazard:
    """Describe extensions that import under NumPy 2, and then take every item size to be 0."""
    returning_arrays = [file for file in files if file.traits.numpy.returns_arrays]
    if returning_arrays:
        shown = returning_arrays
        harm = (
            "The code returns arrays, and these can repeat their first value, with no error "
            "message."
        )
        # In a real process, a likely hazard would also be blamed for an import that fails.
        risk = Risk.POSSIBLE if process.is_observed else Risk.LIKELY
    else:
        shown = files
        harm = "Results are wrong only where the code uses that size, which the files do not show."
        risk = Risk.POSSIBLE
    explanation = (
        f"The code in {listing([file.label for file in shown])} imports under NumPy 2, but reads "
        f"the size of an array's items as 0. {harm} Compare the results with those under NumPy 1."
    )
    hazard = _hazard(process, dist, files, numpy, clues=[])
    return dataclasses.replace(hazard, risk=risk, explanation=explanation)
