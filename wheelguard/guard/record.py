"""What a guard does, and which predicted findings that answers."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from wheelguard.actions.action import FixAction, Hook
from wheelguard.actions.imports import ImportFirst
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.errors import WheelguardError
from wheelguard.guard import NAME, RECORD, start_up_files
from wheelguard.model import Finding

_FORMAT = 1
_ORDER_HOOK_OF_0_1 = re.compile(r"import_first\('([^']+)'\)")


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
    document = {"format": _FORMAT, "fixes": [_to_entry(fix) for fix in fixes]}
    return json.dumps(document, indent=2) + "\n"


def from_json(text: bytes) -> list[GuardFix]:
    """Return the fixes in a record. Raises ``ValueError`` if the record cannot be read."""
    try:
        document = json.loads(text)
        if document["format"] != _FORMAT:
            raise ValueError("a later release of wheelguard has written it")
        return [_from_entry(entry) for entry in document["fixes"]]
    except KeyError as error:
        raise ValueError(f"{RECORD} has no {error}") from None
    except (TypeError, AttributeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def installed_fixes(site: Site) -> list[GuardFix]:
    """Return the fixes of a site's guard. Raises ``WheelguardError`` if the guard is damaged."""
    dist = site.distributions.get(NAME)
    if dist is None:
        return []
    try:
        return _read_fixes(site, dist)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        reason = str(error)
    raise WheelguardError(f"{NAME} {dist.version} cannot be used: {reason}")


def _read_fixes(site: Site, dist: Dist) -> list[GuardFix]:
    if RECORD not in dist.files:
        raise ValueError(f"{RECORD} is missing")
    fixes = from_json(site.read_text(site.path(dist, RECORD)))
    for file, text in start_up_files(guarded_modules(fixes)).items():
        if file not in dist.files or site.read_text(site.path(dist, file)) != text.encode():
            raise ValueError(f"{file} is missing or changed")
    return fixes


def _to_entry(fix: GuardFix) -> dict[str, Any]:
    hooks = [
        {"module": hook.module, "before": hook.before, "after": hook.after} for hook in fix.hooks
    ]
    return {
        "advice": fix.advice,
        "hooks": hooks,
        "findings": fix.findings,
        "releases": fix.releases,
        "is_for_any_victim": fix.is_for_any_victim,
        "causes": fix.causes,
        "is_indirect": fix.is_indirect,
        "orders": fix.orders,
    }


def _from_entry(entry: dict[str, Any]) -> GuardFix:
    hooks = tuple(Hook(**hook) for hook in entry["hooks"])
    orders = entry["orders"] if "orders" in entry else _migrated_orders(hooks)
    return GuardFix(
        advice=str(entry["advice"]),
        hooks=hooks,
        findings=tuple(entry["findings"]),
        releases=dict(entry["releases"]),
        is_for_any_victim=bool(entry["is_for_any_victim"]),
        causes=tuple(entry["causes"]),
        is_indirect=bool(entry["is_indirect"]),
        orders=tuple((str(first), str(later)) for first, later in orders),
    )


def _migrated_orders(hooks: Sequence[Hook]) -> list[tuple[str, str]]:
    """Recover the orders of a record from wheelguard 0.1, which stored them only as hooks."""
    orders = []
    for hook in hooks:
        if match := _ORDER_HOOK_OF_0_1.fullmatch(hook.before):
            orders.append((match[1], hook.module))
    return orders
