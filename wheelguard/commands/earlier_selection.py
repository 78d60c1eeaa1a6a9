"""Put an earlier lock file or requirements file in the place of a job's own packages."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from wheelguard import guard
from wheelguard.commands.baseline import Baseline
from wheelguard.commands.selection import AnySelection, Selection, project_folder
from wheelguard.environment.distribution import Dist
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.earlier_file import EarlierFile, home_of
from wheelguard.install.projects.file_kinds import kind_of
from wheelguard.install.projects.project import SEED_PACKAGES

_ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".zip")


def earlier_selection(chosen: AnySelection, baseline: Baseline) -> AnySelection:
    """Return the same targets and parts of the project, with the packages of the baseline."""
    assert baseline.list_kind is not None
    replaced = _replaced_files(chosen, baseline)
    kept = [file for file in chosen.requirement_files if file not in replaced]
    project = Path(replaced[0]).parent if replaced else project_folder(chosen)
    earlier = EarlierFile(
        path=baseline.file,
        kind=baseline.list_kind,
        home=home_of(baseline.file, baseline.list_kind, project),
    )
    return dataclasses.replace(
        chosen, requirement_files=[baseline.file, *kept], earlier_file=earlier, package_folder=None
    )


def _replaced_files(chosen: Selection, baseline: Baseline) -> list[str]:
    """Return the one file that the baseline is an earlier version of, or else all files."""
    files = list(chosen.requirement_files)
    of_same_kind = [file for file in files if kind_of(file) == baseline.list_kind]
    name = os.path.basename(baseline.file)
    of_same_name = [file for file in of_same_kind if os.path.basename(file) == name]
    if len(of_same_name) == 1:
        return of_same_name
    if len(of_same_kind) == 1 and baseline.list_kind != "requirements":
        return of_same_kind
    return files


def only_wheels_error(baseline: Baseline) -> WheelguardError:
    """Return the error for a job that has only wheel files."""
    return WheelguardError(
        f"the baseline {baseline.file} lists packages, but the targets are only wheels. Name the "
        "new file with -r, or give the previous release's wheel as the baseline."
    )


def is_own_project(dist: Dist) -> bool:
    """Say whether a distribution was installed from a folder, as the user's own project is."""
    return bool(dist.origin) and not dist.origin.endswith(_ARCHIVE_SUFFIXES)


def comparable(installed: Iterable[Dist], earlier: Collection[str]) -> dict[str, Dist]:
    """Leave out what the user's environment has without any lock file asking for it."""
    dists = {}
    for dist in installed:
        is_unlisted = dist.name in (*SEED_PACKAGES, guard.NAME) or is_own_project(dist)
        if dist.name in earlier or (dist.is_on_indexes and not is_unlisted):
            dists[dist.name] = dist
    return dists
