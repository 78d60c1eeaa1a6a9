"""The page that explains each rule."""

from __future__ import annotations

from pathlib import Path


def pages() -> dict[str, str]:
    """Return each rule's page as Markdown, by the rule's name. Its first line is a summary."""
    files = sorted(Path(__file__).parent.glob("*.md"))
    return {page.stem: page.read_text("utf-8") for page in files}
