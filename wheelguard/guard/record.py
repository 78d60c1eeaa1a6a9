"""What a guard does, and which predicted findings that answers."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from wheelguard.actions.action import FixAction, Hook
from wheelguard.actions.imports import ImportFirst
from wheelguard.environment.site import Site
from wheelguard.guard import RECORD, migration
from wheelguard.model import Finding

_FORMAT = 1
#: Counts the changes to the guard's own code for which its owner should write it again.
_GENERATION = 2
_VERSION_HASH_LENGTH = 8


@dataclass(frozen=True)
class GuardFix:
    """One fix of a guard."""

    advice: str
    hooks: tuple[Hook, ...]
    #: The ids of the errors that the fix was seen to remove, and the releases of their parties.
    findings: tuple[str, ...]
    releases: dict[str, str] = field(hash=False)
    #: The fix also removes those findings where they have other victims.
    is_for_any_victim: bool = False
    #: The fix removes all findings with these causes.
    causes: tuple[str, ...] = ()
    #: The fix acts on a module that only imports the package at fault.
    is_indirect: bool = False
    #: The pairs of modules of which the fix imports the first before the second.
    orders: tuple[tuple[str, str], ...] = ()
    #: The ``sys.platform`` on which the fix was verified, and on which it runs. Empty for any.
    platform: str = ""
    #: The user gave probes or samples, so a run without any cannot show that the fix is needless.
    had_own_probes: bool = False

    def covers(self, finding: Finding, actions: Sequence[FixAction]) -> bool:
        """Say whether the fix removes a finding. ``actions`` are the fixes that the finding has."""
        if self.is_indirect:  # any other import of the package at fault stays unguarded
            return False
        if self._misses_a_module_of(finding):
            return False
        # A load by native code has no line of Python, and is out of the guard's reach.
        if finding.cause in self.causes and finding.location is not None:
            return True
        if not self.is_for_any_victim and not self.releases.keys() >= set(finding.distributions):
            return False
        if finding.id in self.findings:
            return True
        # A prediction may name another rule than the runs did, and still advise this very order.
        return any(isinstance(action, ImportFirst) and self._keeps(action) for action in actions)

    def changes(self, site: Site) -> list[str]:
        """Say which of the releases are not the installed ones."""
        changes = []
        for name, version in self.releases.items():
            dist = site.distributions.get(name)
            if dist and dist.version != version:
                changes.append(f"{name} {version}, but {dist.version} is installed")
        return changes

    def _misses_a_module_of(self, finding: Finding) -> bool:
        """Code that ends with a module's import does nothing for the package's other modules."""
        wrapped = with_packages([hook.module for hook in self.hooks if hook.after])
        for order in finding.orders:
            if any(_top_level(name) in wrapped and name not in wrapped for name in order):
                return True
        return False

    def _keeps(self, wanted: ImportFirst) -> bool:
        pairs = wanted.pairs()
        return bool(pairs) and all(self._imports_first(first, later) for first, later in pairs)

    def _imports_first(self, first: str, later: str) -> bool:
        for own_first, own_later in self.orders:
            # Importing a module imports its packages too.
            if first in with_packages([own_first]) and _top_level(own_later) == _top_level(later):
                return True
        return False


@dataclass(frozen=True)
class GuardRecord:
    """What a guard's record says."""

    fixes: Sequence[GuardFix]
    #: An earlier release of wheelguard has written the guard, whose code has known faults.
    is_outdated: bool = False


def _top_level(module: str) -> str:
    return module.partition(".")[0]


def with_packages(modules: Sequence[str]) -> list[str]:
    """Add the packages above some modules, since ``import a.b`` also runs the code of ``a``."""
    names = set()
    for module in modules:
        parts = module.split(".")
        for end in range(1, len(parts) + 1):
            names.add(".".join(parts[:end]))
    return sorted(names)


def guarded_modules(fixes: Sequence[GuardFix]) -> list[str]:
    """Name the modules whose import runs one of some fixes."""
    modules = []
    for fix in fixes:
        modules += [hook.module for hook in fix.hooks]
    return with_packages(modules)


def to_json(fixes: Sequence[GuardFix]) -> str:
    """Return the record of some fixes."""
    entries = [_to_entry(fix) for fix in fixes]
    document = {"format": _FORMAT, "generation": _GENERATION, "fixes": entries}
    return json.dumps(document, indent=2) + "\n"


def from_json(text: bytes) -> GuardRecord:
    """Parse a record. Raises ``ValueError`` if it cannot be read."""
    try:
        document = json.loads(text)
        if document["format"] != _FORMAT:
            raise ValueError("a later release of wheelguard has written it")
        fixes = [_from_entry(entry) for entry in document["fixes"]]
        if document.get("generation", 1) >= _GENERATION:
            return GuardRecord(fixes)
        renewed = [replace(fix, hooks=migration.renewed_hooks(fix.hooks)) for fix in fixes]
        return GuardRecord(renewed, is_outdated=True)
    except KeyError as error:
        raise ValueError(f"{RECORD} has no {error}") from None
    except (TypeError, AttributeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def version_of(files: Mapping[str, str]) -> str:
    """Return a version with a hash of a guard's files, so that an installer replaces any other.

    The hash makes it a local version, which no public index may hold. It also shows whether an
    installed guard is unchanged, so every release has to compute it in this way.
    """
    digest = hashlib.sha256(json.dumps(files).encode()).hexdigest()
    # A letter comes first, or installers would drop the zeros before a hash that has only digits.
    return f"1+h{digest[:_VERSION_HASH_LENGTH]}"


def _to_entry(fix: GuardFix) -> dict[str, Any]:
    hooks = [
        {"module": hook.module, "before": hook.before, "after": hook.after} for hook in fix.hooks
    ]
    entry: dict[str, Any] = {
        "advice": fix.advice,
        "hooks": hooks,
        "findings": fix.findings,
        "releases": fix.releases,
        "is_for_any_victim": fix.is_for_any_victim,
        "causes": fix.causes,
        "is_indirect": fix.is_indirect,
        "orders": fix.orders,
        "platform": fix.platform,
    }
    if fix.had_own_probes:  # every other guard keeps its version, which is a hash of its files
        entry["had_own_probes"] = True
    return entry


def _from_entry(entry: dict[str, Any]) -> GuardFix:
    hooks = tuple(Hook(**hook) for hook in entry["hooks"])
    orders = entry["orders"] if "orders" in entry else migration.orders_of(hooks)
    return GuardFix(
        advice=str(entry["advice"]),
        hooks=hooks,
        findings=tuple(entry["findings"]),
        releases=dict(entry["releases"]),
        is_for_any_victim=bool(entry["is_for_any_victim"]),
        causes=tuple(entry["causes"]),
        is_indirect=bool(entry["is_indirect"]),
        orders=tuple((str(first), str(later)) for first, later in orders),
        platform=str(entry.get("platform", "")),
        had_own_probes=bool(entry.get("had_own_probes")),
    )
