"""The hook for pre-commit: ``python -m wheelguard.cli.pre_commit [OPTION ...] FILE ...``.

pre-commit names all changed files in one command. ``scan`` would take them for one environment,
though they may be those of different projects, so each file gets a scan of its own.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from wheelguard import cli


def main(words: Sequence[str]) -> int:
    """Scan each file, and return the highest exit status."""
    # pre-commit activates the hook's own environment, whose Python may not be the project's.
    os.environ.pop("VIRTUAL_ENV", None)
    options = [word for word in words if word.startswith("-")]
    files = [word for word in words if not word.startswith("-")]

    status = 0
    for file in files:
        status = max(status, cli.main(["scan", *options, f"--requirement={file}"]))
        if status == cli.INTERRUPTED:
            break
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
