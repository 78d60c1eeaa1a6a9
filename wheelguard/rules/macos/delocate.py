"""Advice for the publisher of a macOS wheel, with the options of delocate."""

from __future__ import annotations

from wheelguard.actions.action import FixAction
from wheelguard.environment.distribution import Dist
from wheelguard.rules import fixes


def vendor(dist: Dist, advice: str) -> FixAction:
    """Advise delocate, which copies libraries into the wheel and links to them by their paths."""
    wheel = dist.wheel or "dist/YOUR.whl"
    repair = fixes.command("delocate-wheel", "--sanitize-rpaths", "-w", "wheelhouse", wheel)
    return fixes.rebuild(dist, advice, [repair])


def export_only_init(dist: Dist, file: str, what: str) -> FixAction:
    """Advise hiding symbols. delocate cannot do that: it changes only paths."""
    advice = (
        f"hide {what}: compile {file} and its static libraries with -fvisibility=hidden, or link "
        "it with -Wl,-exported_symbols_list,FILE"
    )
    return fixes.rebuild(dist, advice)
