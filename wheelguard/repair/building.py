"""Build the repaired copy of a wheel. Nothing here runs the wheel's code."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import json
from pathlib import Path

from wheelguard.environment.archive import Archive
from wheelguard.environment.site import Site
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.errors import WheelguardError
from wheelguard.install.download import Download
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.repair import STAMP, patchelf
from wheelguard.repair.plan import RepairPlan, make_plan
from wheelguard.text.prose import listing

#: The number of digits of the original wheel's SHA-256 that go into each private name.
_MARK_LENGTH = 8


def find_tools() -> str:
    """Return the path of patchelf. Raises unless the extra ``repair`` is installed."""
    program = patchelf.find_patchelf()
    if not importlib.util.find_spec("wheel"):
        raise WheelguardError(f"repair needs the package wheel. Run: {patchelf.INSTALL}")
    return program


def check_contents(archive: Archive) -> None:
    """Refuse a wheel that cannot be repaired."""
    if any(name.endswith(f".dist-info/{STAMP}") for name in archive.members):
        raise WheelguardError("there is nothing to do: it has been repaired already")
    catalog = Catalog(WheelSite([archive], Site([])))
    files = catalog.files(catalog.site.distributions[archive.wheel.name])
    if catalog.unreadable:
        skipped = next(iter(catalog.unreadable.values()))
        raise WheelguardError(f"{skipped.file} cannot be read: {skipped.reason}")
    if not files:
        raise WheelguardError("there is nothing to do: it has no native code")
    packed = [file.label for file in files if file.native.packed and file.is_library]
    if packed:
        raise WheelguardError(
            f"UPX has packed {listing(packed)}, which patchelf cannot change. Rebuild it."
        )


def build_repaired(original: Download, beside: Site, program: str, draft: Path) -> RepairPlan:
    """Write the repaired wheel to ``draft``. The names that the site's packages use are kept."""
    from wheelguard.repair.writer import write_wheel  # needs the `repair` extra

    archive = Archive(original.wheel)
    site = WheelSite([archive], beside)
    digest = original.sha256
    if not digest:
        digest = hashlib.sha256(original.wheel.path.read_bytes()).hexdigest()
    dist = site.distributions[original.wheel.name]
    plan = make_plan(dist, GlibcSearch(Catalog(site)), mark=digest[:_MARK_LENGTH])
    if not plan.edits:
        raise WheelguardError(
            "there is nothing to do: every name in it is its own, or is looked up from outside"
        )
    stamp = json.dumps({"original_sha256": digest}) + "\n"
    patch = functools.partial(patchelf.patch, program, folder=draft.parent)
    write_wheel(archive, plan.edits, patch=patch, stamp=stamp, path=draft)
    return plan
