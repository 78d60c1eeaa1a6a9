"""The loader refuses a file that asks for an executable stack.

The publisher's rule ``unsafe-binary`` warns of such a file on every system. This module finds the
processes in which the file cannot load, and gives the hazard the same id.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wheelguard.actions.action import FixAction
from wheelguard.actions.packages import ClearExecutableStack
from wheelguard.environment.distribution import Dist
from wheelguard.experiments.process import SetVariable
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.library_copies import unnamed_copy
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

_FIRST_TO_REFUSE = (2, 41)
_TUNABLE = "glibc.rtld.execstack"
#: With this value of the tunable, the stack is executable from the start of the process.
_ALWAYS = 2
_REFUSAL = PATTERNS["executable-stack"]


def subjects(party: str) -> tuple[str, ...]:
    """Return the names that make up the id of the finding."""
    return party, "stack"


def publishers_fixes(dist: Dist, files: Sequence[BinaryFile]) -> tuple[FixAction, ...]:
    """Advise the publisher of some files to stop asking for an executable stack."""
    commands = [fixes.command("patchelf", "--clear-execstack", fixes.path(file)) for file in files]
    return (
        fixes.rebuild(dist, "link with noexecstack", ['LDFLAGS="-Wl,-z,noexecstack"']),
        fixes.rebuild(dist, "or clear the flag in the built file", commands),
    )


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the refused files: by the loader's error in a run, or else by the release of glibc."""
    search = process.glibc_search
    is_strict = search.glibc >= _FIRST_TO_REFUSE and search.tunable(_TUNABLE) != _ALWAYS
    if not is_strict and not process.failure_saying(_REFUSAL):
        return

    asking = [file for file in process.files if file.elf.executable_stack]
    bindings = process.bindings
    # A file that is loaded at start-up may still make the stack executable, for all later files.
    if any(bindings.objects[file.path].root == bindings.executable for file in asking):
        return

    by_party: dict[Dist | None, list[BinaryFile]] = defaultdict(list)
    for file in asking:
        by_party[process.loader_of(file.path)].append(file)
    for dist, files in by_party.items():
        yield _hazard(process, dist, files)


def _hazard(process: ProcessView, dist: Dist | None, files: list[BinaryFile]) -> Hazard:
    party = dist.name if dist else files[0].name
    refusals = _seen_refusals(process, files)
    # A load inside try counts too, because packages often catch the error and raise it later.
    risk = Risk.POSSIBLE if process.is_observed and not refusals else Risk.LIKELY

    setting = process.glibc_search.tunables_with(_TUNABLE, _ALWAYS)
    actions = [fixes.export(process, "allow an executable stack", "GLIBC_TUNABLES", setting)]
    shipped = [file for file in files if file.owner]
    if dist is not None and shipped:
        if dist.kind == "distribution":
            actions.append(ClearExecutableStack(dist.name))
        actions += publishers_fixes(dist, shipped)

    return Hazard(
        rule="unsafe-binary",
        risk=risk,
        summary=f"{party} asks for an executable stack, which this system's loader refuses",
        explanation=(
            f"The loader cannot load {listing([file.label for file in files])}. Since release "
            "2.41, glibc does not make the stack executable after a program has started."
        ),
        distributions=(dist.name,) if dist else (),
        copies=tuple(unnamed_copy(file) for file in files),
        fixes=tuple(actions),
        undo=SetVariable("GLIBC_TUNABLES", setting),
        identity=Identity(subjects=subjects(party)),
        signs=FailureSigns(
            affects=process.targets_using(file.path for file in files),
            clues=refusals,
            is_decisive=bool(refusals),
        ),
    )


def _seen_refusals(process: ProcessView, files: Sequence[BinaryFile]) -> frozenset[str]:
    """Return the loader's messages about the files, as far as a failure contains them."""
    seen = set()
    for file in files:
        # The loader names a file as it was requested, which may be by its soname.
        requested = process.bindings.objects[file.path].name.rpartition("/")[2]
        message = f"{requested}: {_REFUSAL}"
        if any(message in failure.text for failure in process.failures):
            seen.add(message)
    return frozenset(seen)
