"""Packages share a pybind11 or nanobind registry, but lay its data out differently.

Many healthy packages share a registry. So a shared registry is a suspect only for a crash, and only
if the files show different builds. In any other case, an experiment has to prove it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from wheelguard.binary.native_file import Buffer, NativeFile
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Failure
from wheelguard.experiments.bindings import EditCopy
from wheelguard.experiments.experiment import combine
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.parties import plain_copy
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

#: Before pybind11 2.4, the key had only the registry's version, and nothing about the compiler.
_KEY_WITHOUT_ABI = re.compile(r"__pybind11_internals_v\d+__")
#: What GCC writes into the section ``.comment``. The group is the major version.
_GCC_BANNER = re.compile(rb"GCC: \([^\0\n]{0,80}?\) (\d{1,2})\.\d")
#: The start of the mangled names of ``std::string``, in each C++ library that has its own layout.
_STRING_PREFIXES = {
    "_ZNSt3__1": "libc++",
    "_ZNSt7__cxx11": "the new ABI of libstdc++",
    "_ZNSs": "the old ABI of libstdc++",
}


class _RegistryUser(NamedTuple):
    """The loaded files with which one distribution uses a registry, and how they were built."""

    dist: Dist
    files: list[BinaryFile]
    #: The major version of GCC, or 0 if that is not known.
    gcc: int
    #: Empty if that is not known.
    cpp_library: str


def find(process: ProcessView) -> Iterator[Hazard]:
    """After a crash, find the packages that share a registry with a different build."""
    crashes = [failure for failure in process.failures if failure.outcome == "crash"]
    if not crashes:
        return
    for key, user, others in _shared_registries(process):
        unlike = [other for other in others if _describe_difference(key, user, other)]
        if unlike and any(_may_be_in(crash, [user, *unlike]) for crash in crashes):
            yield _hazard(process, key, user, unlike)


def find_every(process: ProcessView) -> Iterator[Hazard]:
    """Find each package that shares a registry, whether or not the files show a difference."""
    if process.system != "linux":
        return
    for key, user, others in _shared_registries(process):
        unlike = [other for other in others if _describe_difference(key, user, other)]
        yield _hazard(process, key, user, unlike or others)


def _shared_registries(
    process: ProcessView,
) -> Iterator[tuple[str, _RegistryUser, list[_RegistryUser]]]:
    """Yield each user of a key with the users that have later compilers, so each pair once."""
    files: dict[str, dict[Dist, list[BinaryFile]]] = defaultdict(lambda: defaultdict(list))
    for file in process.files:
        if file.traits.registry and file.owner:
            files[file.traits.registry][file.owner].append(file)

    for key, by_owner in files.items():
        if len(by_owner) < 2:
            continue
        users = [_read_user(process, dist, own_files) for dist, own_files in by_owner.items()]
        users.sort(key=lambda user: (user.gcc, user.dist.name))
        for position, user in enumerate(users[:-1]):
            yield key, user, users[position + 1 :]


def _read_user(process: ProcessView, dist: Dist, files: list[BinaryFile]) -> _RegistryUser:
    file = files[0]
    cpp_library = ""
    for prefix, name in _STRING_PREFIXES.items():
        if file.native.any_symbol_contains(prefix):
            cpp_library = name
            break
    return _RegistryUser(dist, files, gcc=_gcc_version(process, file), cpp_library=cpp_library)


def _gcc_version(process: ProcessView, file: BinaryFile) -> int:
    """Return the latest GCC that a file names. The system's start-up code is from an older GCC."""
    try:
        return process.catalog.examine(file, _latest_gcc)
    except OSError:
        return 0


def _latest_gcc(data: Buffer, _native: NativeFile) -> int:
    return max((int(major) for major in _GCC_BANNER.findall(data)), default=0)


def _describe_difference(key: str, one: _RegistryUser, other: _RegistryUser) -> str:
    """Say how two builds differ in a way that the key does not rule out. Empty if in none."""
    if "%" in key:
        # nanobind completes its key at run time, so the files may not share a registry at all.
        return ""
    first, second = one.files[0].label, other.files[0].label
    if one.cpp_library and other.cpp_library and one.cpp_library != other.cpp_library:
        return f"{first} was built for {one.cpp_library}, and {second} for {other.cpp_library}."
    if _KEY_WITHOUT_ABI.fullmatch(key) and one.gcc and other.gcc and one.gcc != other.gcc:
        return f"{first} was built with GCC {one.gcc}, and {second} with GCC {other.gcc}."
    return ""


def _may_be_in(crash: Failure, users: list[_RegistryUser]) -> bool:
    """Say whether a crash may be in the code of some packages. Often its file is not known."""
    owners = {owner for owner in crash.site.native.values() if isinstance(owner, Dist)}
    return not owners or any(user.dist in owners for user in users)


def _hazard(
    process: ProcessView, key: str, user: _RegistryUser, others: list[_RegistryUser]
) -> Hazard:
    parties = [user, *others]
    dists = [party.dist for party in parties]
    names = [dist.name for dist in dists]
    files = [party.files[0] for party in parties]
    is_nanobind = key.startswith("__nb_")
    tool = "nanobind" if is_nanobind else "pybind11"

    explanation = (
        f"{listing([file.label for file in files])} keep their C++ types in one registry for the "
        f"whole process ({key}). The extension that loads second works on the data of the first, "
        "which is safe only if both lay that data out in the same way."
    )
    summary = f"{listing(names)} share one {tool} registry"
    if difference := _describe_difference(key, user, others[0]):
        summary += ", but were built differently"
        explanation += f" {difference}"

    if is_nanobind:
        change = "build with NB_DOMAIN set to your project's name"
    elif _KEY_WITHOUT_ABI.fullmatch(key):
        change = "build with a current pybind11, whose key names the compiler's ABI"
    else:
        change = "define PYBIND11_COMPILER_TYPE as a name of your own, which changes the key"
    actions = fixes.pin(dists, "the packages have separate registries")
    actions.append(fixes.rebuild(user.dist, change))

    # All of a package's files get the new key, since they may pass objects to each other.
    undo = combine(EditCopy(file, "rekey", frozenset([key])) for file in user.files)
    signs = FailureSigns(
        affects=process.targets_using(file.path for file in files),
        outcomes=frozenset(["crash"]),
        doubt="The files show different builds, but not whether the layouts really differ.",
    )
    return Hazard(
        rule="binding-registry",
        risk=Risk.POSSIBLE,
        summary=summary,
        explanation=explanation,
        distributions=tuple(names),
        copies=tuple(plain_copy(file) for file in files),
        fixes=tuple(actions),
        undo=undo.described_as(f"{user.dist.name} gets a registry of its own"),
        identity=Identity(subjects=(user.dist.name, key)),
        signs=signs,
    )
