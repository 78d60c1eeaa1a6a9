"""Copy a folder of source code before it is built, because a build writes into its folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from wheelguard.environment.interpreter import is_environment
from wheelguard.host.links import link, link_or_copy

#: A larger file is data, which a build only reads.
_LARGEST_COPY = 8 << 20
_LINKED = (".git", ".hg", "node_modules")


def private_copy(tree: Path, folder: Path) -> Path:
    """Copy a tree into a folder. Environments are left out, and large parts become links.

    The folders above the copy have links to the originals' entries, for a build that reads them.
    """
    if not (tree := tree.resolve()).is_dir():
        return tree  # the installer says what is wrong
    root = Path(tempfile.mkdtemp(dir=folder)).resolve()
    (copy := root / tree.relative_to(tree.anchor)).mkdir(parents=True, exist_ok=True)
    for parent in (each for each in tree.parents if os.access(each, os.R_OK)):
        for entry in parent.iterdir():
            if not (beside := root / entry.relative_to(tree.anchor)).exists():
                with contextlib.suppress(OSError):  # Windows links no file of another drive
                    link(entry, beside)

    def fill(source: Path) -> None:
        for entry in source.iterdir():
            new, real = copy / entry.relative_to(tree), Path(os.path.realpath(entry))
            if entry.is_symlink() and real.is_relative_to(tree):
                link_or_copy(real if os.name == "nt" else copy / real.relative_to(tree), new)
            elif entry.is_symlink() or entry.name in _LINKED or not os.access(entry, os.R_OK):
                link_or_copy(entry, new)
            elif entry.is_file():
                (shutil.copy2 if entry.stat().st_size <= _LARGEST_COPY else link_or_copy)(
                    entry, new
                )
            elif entry.is_dir() and entry != root and not is_environment(entry):
                new.mkdir()
                fill(entry)

    fill(tree)
    return copy
