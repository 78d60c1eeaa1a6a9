"""The page that explains each rule."""

from __future__ import annotations

from pathlib import Path


def pages() -> dict[str, str]:
    """Markdown by the rule's name. A page's first line is a summary."""
    files = sorted(Path(__file__).parent.glob("*.md"))
    return {page.stem: page.read_text("utf-8") for page in files}
