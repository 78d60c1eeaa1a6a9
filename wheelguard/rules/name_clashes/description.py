"""Build the hazard of a name clash, with its sentences."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.actions.action import FixAction
from wheelguard.environment.distribution import SYSTEM, Dist
from wheelguard.experiments.experiment import Experiment
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.model import Copy
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity
from wheelguard.rules.library_copies import copy_of, library_of
from wheelguard.rules.name_clashes.builds import stated_version
from wheelguard.rules.name_clashes.clash import Clash, ClashGroup, Link
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import versioned

_MOST_SYMBOLS_AS_CLUES = 50


@dataclass(frozen=True, kw_only=True)
class ClashOrigin:
    """How one system's loader came to choose the wrong file."""

    #: The needed name as the sentences spell it.
    name: str
    #: Why the loader chose the file, as it fits into "But ..., so the loader uses".
    reason: str
    #: The import that has to come after the user's. None if no order avoids the clash.
    earlier_import: str | None
    #: The distribution in which one change removes every clash over this library.
    shipper: Dist | None
    #: The summary blames the shipper for having both copies.
    is_duplicate: bool = False


def clash_hazard(
    process: ProcessView,
    group: ClashGroup,
    origin: ClashOrigin,
    *,
    fixes: Sequence[FixAction],
    undo: Experiment | None = None,
    clues: Sequence[str] = (),
    is_mild: bool = False,
) -> Hazard:
    """Describe the worst clash of a group. ``clues`` are added to those that every system has."""
    clash = group.worst
    link = clash.link

    parties = [
        process.loader_of(link.loaded.path),
        link.loaded.owner,
        process.loader_of(link.user.path),
    ]
    copies = [_copy(link.loaded)]
    if link.intended is not None and link.intended is not link.loaded:
        copies.append(_copy(link.intended))
    source: tuple[str, ...] = ()
    if origin.shipper is not None:
        source = ("soname-clash", origin.shipper.name, link.library)
    common_clues = [link.library, stem(origin.name), *clash.symbols[:_MOST_SYMBOLS_AS_CLUES]]

    return Hazard(
        rule="soname-clash",
        risk=clash.risk,
        summary=_summary(process, link, origin),
        explanation=_explanation(clash, origin),
        distributions=tuple(dict.fromkeys(dist.name for dist in parties if dist)),
        library=link.library,
        symbols=clash.symbols,
        copies=tuple(copies),
        fixes=tuple(fixes),
        reorder=process.reordering(process.module_for(link.user.path), origin.earlier_import),
        undo=undo,
        is_mild=is_mild,
        identity=Identity(source=source, variant=link.loaded.path),
        signs=FailureSigns(
            affects=process.targets_using(member.link.user.path for member in group.clashes),
            clues=frozenset([*common_clues, *clues]),
        ),
    )


def _summary(process: ProcessView, link: Link, origin: ClashOrigin) -> str:
    owner = link.loaded.owner or SYSTEM
    victim = process.loader_of(link.user.path)
    who = link.user.name if victim is None or victim is owner else victim.name
    if origin.is_duplicate:
        return f"{owner.name} has two copies of {origin.name}, and {who} gets the wrong one"
    return f"{who} gets {owner.name}'s copy of {origin.name}"


def _explanation(clash: Clash, origin: ClashOrigin) -> str:
    link = clash.link
    need = f"{link.user.label} needs {origin.name}"
    used = _describe(link.loaded)
    if link.intended is link.loaded:
        return f"{need} and gets {used}. That file {clash.problem}."
    expected = _describe(link.intended) if link.intended else "the copy of the system"
    return (
        f"{need} and expects {expected}. But {origin.reason}, so the loader uses {used}. "
        f"That file {clash.problem}."
    )


def _describe(file: BinaryFile) -> str:
    return f"{versioned(library_of(file), stated_version(file))} ({file.label})"


def _copy(file: BinaryFile) -> Copy:
    return dataclasses.replace(copy_of(file), version=stated_version(file))
