"""Describe a setting that an import leaves changed, such as the locale or a signal handler."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import StateChange
from wheelguard.model import Apply, Fix, Hook
from wheelguard.rules import fix_snippets, fixes
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.undo import Undo
from wheelguard.text import toml

_KINDS = toml.load(Path(__file__).with_suffix(".toml"))


def changes(process: ProcessView) -> Iterator[tuple[str, Dist, StateChange]]:
    """Yield each change, after the target whose import made it and the responsible distribution."""
    for result in process.results or ():
        target = result.step.target or ""
        for change in result.changes:
            author = change.author or process.author(change.location)
            if dist := author or process.targets.get(target):
                yield target or change.module, dist, change


def restoring(process: ProcessView, what: str, around: tuple[str, str, str]) -> Iterator[Fix]:
    """Advise code that saves a setting before a module's import, and restores it afterwards."""
    target, save, restore = around
    advice = f"restore {what} after importing {target}"
    return fixes.around_import(process, target, "environment", advice, save, restore)


def hazard(process: ProcessView, target: str, dist: Dist, change: StateChange) -> Hazard:
    """Build the hazard for one change."""
    words = {key: text.format(**vars(change)) for key, text in _KINDS[change.kind].items()}
    what = words.get(f"change of {change.name}", words["change"])
    around = (
        change.module or target,
        *fix_snippets.around(f"restore-{change.kind}", name=change.name),
    )
    return Hazard(
        rule="process-state",
        risk=Risk.POSSIBLE,
        summary=f"importing {dist.name} {what}",
        explanation=(
            f"{change.location or 'The import'} leaves this change in place for the whole process. "
            f"{words['effect']}"
        ),
        distributions=(dist.name,),
        subjects=(dist.name, words["setting"]),
        location=change.location,
        fixes=(*restoring(process, words["setting"], around), fixes.rebuild(dist, words["advice"])),
        affects=frozenset(process.targets),
        undo=Undo(around=(around,), effect=f"{words['setting']} is restored after the import"),
    )


def restoring_all(hazards: Sequence[Hazard]) -> Fix | None:
    """Join the code that restores the settings of several hazards. None if any has no such code."""
    sources: dict[str, list[tuple[str, str]]] = defaultdict(list)
    applied: dict[str, Apply] = {}
    for each in hazards:
        apply = next((fix.apply for fix in each.fixes if fix.apply and fix.apply.prelude), None)
        if not (apply and each.rule == "process-state" and each.undo and each.undo.around):
            return None
        module, before, after = each.undo.around[0]
        sources[module].append((before, after))
        # Its prelude starts with the imports that must come earlier.
        earlier = apply.prelude.rpartition(f"{before}\nimport {module}\n")[0]
        applied[module] = Apply(apply.order, prelude=earlier)
    lines, prelude = [], ""
    for module in sorted(sources, key=lambda name: len(applied[name].prelude)):
        before, after = map("\n".join, zip(*sources[module], strict=True))
        lines += fix_snippets.imports([module], before, after)
        prelude += f"{applied[module].prelude}{before}\nimport {module}\n{after}\n"
    order = max((each.order for each in applied.values()), key=len, default=())
    advice = "restore the settings of all the causes together"
    hooks = tuple(Hook(module, *each) for module, own in sources.items() for each in own)
    apply = Apply(order, prelude=prelude, hooks=hooks)
    return Fix.of("environment", advice, lines, apply=apply) if hazards[1:] else None
