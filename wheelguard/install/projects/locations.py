"""Turn a table that names a repository, a file or a folder into the URL that pip would take."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

#: The start of git's short form for SSH, as in ``git@example.org:owner/repository``.
_SHORT_SSH_HOST = re.compile(r"^(\w+@[\w.-]+):")
#: The keys by which Poetry, PDM and uv name a commit. The first key that an entry has counts.
_REVISION_KEYS = ("revision", "rev", "tag", "branch", "ref")


def location(entry: Mapping[str, Any], home: Path) -> str | None:
    """Return the URL of a repository, file or folder. uv, PDM and Poetry use the same keys."""
    if "git" in entry:
        url = _git_url(entry)
    elif "path" in entry:
        url = Path(home, entry["path"]).resolve().as_uri()
    elif "url" in entry:
        url = str(entry["url"])
    else:
        return None

    if entry.get("subdirectory"):
        url += f"#subdirectory={entry['subdirectory']}"
    return url


def _git_url(entry: Mapping[str, Any]) -> str:
    """Return pip's URL for a repository, with the revision if the entry names one."""
    repository = _SHORT_SSH_HOST.sub(r"ssh://\1/", entry["git"]).removeprefix("git+")
    for key in _REVISION_KEYS:
        if entry.get(key):
            return f"git+{repository}@{entry[key]}"
    return f"git+{repository}"
