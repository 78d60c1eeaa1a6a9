"""Install a distribution into a scratch environment by taking its files from another one.

That needs neither an index nor a build, and gives the very files that were installed there.
"""

from __future__ import annotations

import csv
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.environment import layout
from wheelguard.environment.distribution import Dist
from wheelguard.errors import WheelguardError
from wheelguard.host import disk


def transplant(dist: Dist, environment: Path, *, may_link: bool = True) -> None:
    """Add the files that a distribution's ``RECORD`` lists. The environment must have no links."""
    root = layout.site_packages(environment)
    info = Path(dist.metadata_folder)
    try:
        with disk.reporting_full_disk():
            lines = (info / "RECORD").read_text("utf-8").splitlines()
            for file in [row[0] for row in csv.reader(lines) if row]:
                source = info.parent / file
                target = Path(os.path.normpath(root / file))
                if target.is_relative_to(environment) and source.is_file():
                    _place(source, target, may_link=may_link)
    except (OSError, ValueError, csv.Error) as error:
        raise WheelguardError(f"could not copy {dist.name} {dist.version}: {error}") from None


def add_missing(dists: Iterable[Dist], environment: Path) -> None:
    """Copy those of some distributions of the user's that an environment does not have."""
    present = set()
    for info in layout.site_packages(environment).glob("*.dist-info"):
        present.add(canonicalize_name(info.stem.rpartition("-")[0]))
    for dist in dists:
        if dist.name not in present:
            transplant(dist, environment, may_link=False)


def _place(source: Path, target: Path, *, may_link: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Two distributions may have a file in common. Writing into it would change its other links.
    target.unlink(missing_ok=True)
    if may_link:
        try:
            os.link(source, target)
        except OSError:
            pass  # the file system has no hard links
        else:
            return
    shutil.copy2(source, target)
