"""What each release bundles, as text."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from wheelguard.model import Distribution
from wheelguard.reporting.formats import bundled
from wheelguard.reporting.formats.terminal import WIDTH, plain
from wheelguard.reporting.formats.text.layout import INDENT
from wheelguard.text.prose import versioned


def inventory_rows(dists: Sequence[Distribution], *, verbose: bool) -> list[list[Text]]:
    """Return a row with the name and the contents of each release that has something to list."""
    releases = bundled.releases(dists)
    names = [versioned(release.name, release.version) for release in releases]
    # The table is indented, and has a gap after the column of names.
    taken = INDENT + max((len(name) for name in names), default=0) + INDENT
    width = max(WIDTH - taken, WIDTH // 2)

    rows = []
    for name, release in zip(names, releases, strict=True):
        lines = _release_lines(release, width, verbose=verbose)
        if lines:
            rows.append([plain(name), Text("\n").join(lines)])
    return rows


def _release_lines(release: bundled.ReleaseInventory, width: int, *, verbose: bool) -> list[Text]:
    contents = _content_lines(release, width, verbose=verbose)
    if len(release.wheels) > 1:
        prefix = f"{len(release.wheels)} wheels: "
        return _wrap(release.platforms, width, prefix=prefix, style="bold") + contents
    if contents and release.wheels[0].wheel:
        return _wrap(release.platforms, width, style="dim") + contents
    return contents


def _content_lines(release: bundled.ReleaseInventory, width: int, *, verbose: bool) -> list[Text]:
    lines = _wrap([entry.text for entry in release.common_libraries], width)
    if release.common_decoders:
        lines.append(plain(f"decodes {', '.join(release.common_decoders)}", "dim"))
    for platforms, entries in release.differences.items():
        lines += _wrap(platforms, width, prefix="only in ", style="bold")
        lines += _wrap([entry.text for entry in entries], width, prefix=" " * INDENT)

    if verbose:
        lines += _wrap([crate.label for crate in release.crates], width, prefix="Rust crates: ")
        lines += [plain(line, "dim") for line in release.file_sizes()]
    elif release.crates:
        lines.append(plain(f"{release.crate_summary}, which --verbose lists", "dim"))
    return lines


def _wrap(items: Sequence[str], width: int, *, prefix: str = "", style: str = "") -> list[Text]:
    """Join items with commas, and start a new line only between two items."""
    if not items:
        return []
    first, *others = items
    hanging_indent = " " * INDENT if prefix else ""

    lines = []
    line = prefix + first
    for item in others:
        longer = f"{line}, {item}"
        if len(longer) < width:
            line = longer
        else:
            lines.append(f"{line},")
            line = hanging_indent + item
    lines.append(line)
    return [plain(line, style) for line in lines]
