"""The loader refuses a file that asks for an executable stack.

The publisher's rule ``unsafe-binary`` warns of such a file on every system. This module finds the
processes in which the file cannot load, and gives its hazard the same id.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wheelguard.actions.action import FixAction
from wheelguard.actions.packages import ClearExecutableStack
from wheelguard.environment.distribution import Dist
from wheelguard.experiments.process import SetVariable
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

_FIRST_TO_REFUSE = (2, 41)
#: With this value, the stack is executable from the start of the process.
_TUNABLE, _ALWAYS = "glibc.rtld.execstack", 2
_REFUSAL = PATTERNS["executable-stack"]


def subjects(party: str) -> tuple[str, ...]:
    """Return the names that make up the id of the finding."""
    return party, "stack"


def publishers_fixes(dist: Dist, files: Sequence[BinaryFile]) -> tuple[FixAction, ...]:
    """Advise the publisher of some files to stop asking for an executable stack."""
    commands = [fixes.command("patchelf", "--clear-execstack", fixes.path(f)) for f in files]
    return (
        fixes.rebuild(dist, "link with noexecstack", ['LDFLAGS="-Wl,-z,noexecstack"']),
        fixes.rebuild(dist, "or clear the flag in the built file", commands),
    )


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the refused files: by the loader's error in a run, or else by the release of glibc."""
    search, bindings = process.glibc_search, process.bindings
    is_strict = search.glibc >= _FIRST_TO_REFUSE and search.tunable(_TUNABLE) != _ALWAYS
    if not (is_strict or process.failure_saying(_REFUSAL)):
        return
    asking = [file for file in process.files if file.elf.executable_stack]
    # A file that is loaded at start-up may still make the stack executable, for all later files.
    if any(bindings.objects[file.path].root == bindings.executable for file in asking):
        return
    by_loader: dict[Dist | None, list[BinaryFile]] = defaultdict(list)
    for file in asking:
        by_loader[process.loader_of(file.path)].append(file)
    for dist, files in by_loader.items():
        yield _hazard(process, dist, files)


def _hazard(process: ProcessView, dist: Dist | None, files: list[BinaryFile]) -> Hazard:
    loads = [process.bindings.objects[file.path] for file in files]
    refusals = [f"{load.name.rpartition('/')[2]}: {_REFUSAL}" for load in loads]
    clues = frozenset(text for text in refusals if any(text in f.text for f in process.failures))
    party = dist.name if dist else files[0].name
    setting = process.glibc_search.tunables_with(_TUNABLE, _ALWAYS)
    advice = [fixes.export(process, "allow an executable stack", "GLIBC_TUNABLES", setting)]
    if dist and (own := [file for file in files if file.owner]):
        if dist.kind == "distribution":
            advice.append(ClearExecutableStack(dist.name))
        advice += publishers_fixes(dist, own)
    return Hazard(
        rule="unsafe-binary",
        # A load inside try counts too, because packages often catch the error and raise it later.
        risk=Risk.POSSIBLE if process.is_observed and not clues else Risk.LIKELY,
        summary=f"{party} asks for an executable stack, which this system's loader refuses",
        explanation=(
            f"The loader cannot load {listing([file.label for file in files])}. Since release "
            "2.41, glibc does not make the stack executable after a program has started."
        ),
        distributions=(dist.name,) if dist else (),
        copies=tuple(Copy(file.owner_name, None, None, file.label) for file in files),
        fixes=tuple(advice),
        undo=SetVariable("GLIBC_TUNABLES", setting),
        identity=Identity(subjects=subjects(party)),
        signs=FailureSigns(
            affects=process.targets_using(file.path for file in files),
            clues=clues,
            is_decisive=bool(clues),
        ),
    )
