"""What a guard does, and which predicted findings that answers."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from wheelguard.environment.site import Site
from wheelguard.errors import WheelguardError
from wheelguard.guard import NAME, RECORD, start_up_files
from wheelguard.model import Finding, Hook

_FORMAT = 1


@dataclass(frozen=True)
class GuardFix:
    """One fix of a guard."""

    advice: str
    hooks: tuple[Hook, ...]
    #: The ids of the errors that it was seen to remove, and the releases of their parties.
    findings: tuple[str, ...]
    releases: dict[str, str] = field(hash=False)
    #: It also removes those findings where they have other victims, and all with these causes.
    is_for_any_victim: bool = False
    causes: tuple[str, ...] = ()
    #: It acts on a module that only imports the package at fault. Other imports stay unguarded.
    is_indirect: bool = False

    def covers(self, finding: Finding) -> bool:
        """Say whether the fix removes a finding."""
        # Code that ends with a module's import does nothing for the package's other modules.
        wrapped = with_packages([hook.module for hook in self.hooks if hook.after])
        names = (name for order in finding.orders for name in order)
        if self.is_indirect or any(
            n.partition(".")[0] in wrapped and n not in wrapped for n in names
        ):
            return False
        are_known = self.is_for_any_victim or self.releases.keys() >= {*finding.distributions}
        # A load by native code has no line of Python, and is out of the guard's reach.
        has_cause = finding.cause in self.causes and finding.location is not None
        # A prediction may name another rule than the runs did, and still advise this very order.
        orders = (f.apply.hooks for f in finding.fixes if f.kind == "reorder" and f.apply)
        has_order = any(hooks and all(map(self._imports_first, hooks)) for hooks in orders)
        return has_cause or (are_known and (has_order or finding.id in self.findings))

    def _imports_first(self, wanted: Hook) -> bool:
        """Say whether the fix does what a hook of an order does. A module brings its package."""
        package = wanted.before.removesuffix("')")
        return any(
            own.before.startswith((f"{package}'", f"{package}."))
            and own.module.partition(".")[0] == wanted.module.partition(".")[0]
            for own in self.hooks
        )

    def changes(self, site: Site) -> list[str]:
        """Say which of the releases are not the installed ones."""
        return [
            f"{name} {version}, but {dist.version} is installed"
            for name, version in self.releases.items()
            if (dist := site.distributions.get(name)) and dist.version != version
        ]


def with_packages(modules: Sequence[str]) -> list[str]:
    """Add the packages above some modules, since ``import a.b`` also runs the code of ``a``."""
    chains = (accumulate(each.split("."), "{}.{}".format) for each in modules)
    return sorted({name for chain in chains for name in chain})


def guarded_modules(fixes: Sequence[GuardFix]) -> list[str]:
    """Name the modules whose import runs one of some fixes."""
    return with_packages([hook.module for fix in fixes for hook in fix.hooks])


def to_json(fixes: Sequence[GuardFix]) -> str:
    """Return the record of some fixes."""
    document = {"format": _FORMAT, "fixes": list(map(dataclasses.asdict, fixes))}
    return json.dumps(document, indent=2) + "\n"


def installed_fixes(site: Site) -> list[GuardFix]:
    """Return the fixes of a site's guard. Raises ``WheelguardError`` if that is damaged."""
    if not (dist := site.distributions.get(NAME)):
        return []
    try:
        if RECORD not in dist.files:
            raise ValueError(f"{RECORD} is missing")
        document = json.loads(site.read_text(site.path(dist, RECORD)))
        if document["format"] != _FORMAT:
            raise ValueError("a later release of wheelguard has written it")
        fixes = [
            GuardFix(
                str(each["advice"]),
                tuple(Hook(**hook) for hook in each["hooks"]),
                tuple(each["findings"]),
                dict(each["releases"]),
                bool(each["is_for_any_victim"]),
                tuple(each["causes"]),
                bool(each["is_indirect"]),
            )
            for each in document["fixes"]
        ]
        for file, text in start_up_files(guarded_modules(fixes)).items():
            if file not in dist.files or site.read_text(site.path(dist, file)) != text.encode():
                raise ValueError(f"{file} is missing or changed")
        return fixes
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"{RECORD} has no {error}" if isinstance(error, KeyError) else error
        raise WheelguardError(f"{NAME} {dist.version} cannot be used: {reason}") from None
