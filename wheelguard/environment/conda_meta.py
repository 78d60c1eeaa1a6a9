"""Read conda's own lists of files, for the packages that it installs without a ``RECORD``."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.environment import layout
from wheelguard.environment.ownership import InstalledMetadata, by_top
from wheelguard.text.escapes import one_line


def completed(root: str, claims: list[InstalledMetadata]) -> list[InstalledMetadata]:
    """Give each claim that lists no files those of its conda package. Add the other packages."""
    by_info = {claim.info: claim for claim in claims}
    for name, version, files in _packages(Path(root)):
        tops = by_top((file, "", "") for file in files)
        own = [by_info[top] for top in sorted(tops) if top in by_info]
        tops = {top: listed for top, listed in tops.items() if not top.endswith("-info")}
        if not own and tops:
            by_info[name] = InstalledMetadata(name, version, tops, is_on_indexes=False)
        elif tops and not any(each.has_list for each in own):
            first, *others = own  # conda-forge's OpenCV answers to two names
            by_info[first.info] = dataclasses.replace(first, tops=tops)
            for each in others:
                by_info[each.info] = dataclasses.replace(each, tops={}, alias_of=first.name)
    return list(by_info.values())


def _packages(root: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each package's name, its version, and its files that are in site-packages."""
    if not (prefix := layout.prefix_above(root)):
        return
    start = f"{root.relative_to(prefix).as_posix()}/"
    for record in sorted(prefix.glob("conda-meta/*.json")):
        # The files of a damaged record still get an owner, by their folder.
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            data = json.loads(record.read_bytes())
            files = [file[len(start) :] for file in data["files"] if file.startswith(start)]
            if data["name"] != "python":
                yield canonicalize_name(one_line(data["name"])), one_line(data["version"]), files
