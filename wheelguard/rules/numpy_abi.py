"""An extension was built for another NumPy ABI."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator

from wheelguard.actions.packages import PinWithinBound
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk, Scope
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

_PROVIDER = re.compile(r"numpy/_?core/_?multiarray(_umath)?\.")


def _provider(site: Site) -> Dist | None:
    """Return the distribution that provides NumPy's C API."""
    files = (*site.native_files_like("_multiarray_umath"), *site.native_files_like("multiarray"))
    return next((dist for dist, file in files if _PROVIDER.match(file)), None)


def _release(dist: Dist) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", dist.version)[:2]))


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find incompatible extensions: in the files, or for old Cython modules, by their error."""
    if (provider := process.catalog.site.shared(_provider)) is None:
        return
    release = _release(provider)
    refusing: dict[Dist, list[BinaryFile]] = defaultdict(list)
    misreading: dict[Dist, list[BinaryFile]] = defaultdict(list)
    for file in process.files:
        use = file.traits.numpy
        if file.owner and ((use.refuses_2 and release >= (2,)) or release < (use.oldest or ())):
            refusing[file.owner].append(file)
        elif file.owner and use.misreads_2 and release >= (2,):
            misreading[file.owner].append(file)
    failure = process.failure_saying(PATTERNS["numpy-abi"])
    if failure and (last := process.last_opened(failure, without=provider)) and last.owner:
        refusing = {last.owner: refusing.get(last.owner) or [last]}
    clues = re.findall(PATTERNS["numpy-abi"], failure.text) if failure else []
    for dist, files in refusing.items():
        if dist is not provider:
            yield _hazard(process, dist, files, provider, clues)
    for dist, files in misreading.items():
        if dist is not provider and dist not in refusing:
            yield _silent_hazard(process, dist, files, provider)


def _hazard(
    process: ProcessView, dist: Dist, files: list[BinaryFile], provider: Dist, clues: list[str]
) -> Hazard:
    release, oldest = _release(provider), max(file.traits.numpy.oldest or () for file in files)
    if release < oldest:
        wanted = ".".join(map(str, oldest))
        built, requirement = f"NumPy {wanted} or later", f"{provider.name}>={wanted}"
    elif release >= (2,):
        built, requirement = "NumPy 1", f"{provider.name}<2"
    else:
        built, requirement = "another NumPy release", f"{provider.name}>{provider.version}"
    rebuild = "build against NumPy 2, and declare the oldest NumPy you support"
    if any(file.traits.numpy.misreads_2 for file in files):
        rebuild = "build with bindings that support NumPy 2, such as pybind11 2.12 or later"
    return Hazard(
        rule="numpy-abi",
        risk=Risk.LIKELY,
        summary=f"{dist.name} was built for {built}, not for {provider.name} {provider.version}",
        explanation=(
            f"The code in {listing([file.label for file in files])} expects NumPy's C structures "
            "to have the layout that they had at build time. No import order helps, because the "
            "dynamic loader is not involved."
        ),
        distributions=(provider.name, dist.name),
        copies=tuple(Copy(dist.name, None, None, file.label) for file in files),
        fixes=(
            *fixes.pin([dist], f"the build matches {provider.name} {provider.version}"),
            PinWithinBound(requirement, order=process.order),
            fixes.rebuild(dist, rebuild),
        ),
        signs=FailureSigns(
            affects=process.targets_using(file.path for file in files),
            clues=frozenset(clues),
            is_decisive=bool(clues),
        ),
        scope=Scope.PROCESS,
    )


def _silent_hazard(
    process: ProcessView, dist: Dist, files: list[BinaryFile], provider: Dist
) -> Hazard:
    """Describe extensions that import under NumPy 2, and then take every item size to be 0."""
    returning = [file for file in files if file.traits.numpy.returns_arrays]
    harm = (
        "The code returns arrays, and these can repeat their first value, with no error message."
        if returning
        else "Results are wrong only where the code uses that size, which the files do not show."
    )
    return dataclasses.replace(
        _hazard(process, dist, files, provider, []),
        # In a real process, a likely hazard would also be blamed for an import that fails.
        risk=Risk.LIKELY if returning and not process.is_observed else Risk.POSSIBLE,
        explanation=(
            f"The code in {listing([file.label for file in returning or files])} imports under "
            f"NumPy 2, but reads the size of an array's items as 0. {harm} Compare the results "
            "with those under NumPy 1."
        ),
    )
