"""Each rule names the hazards in one process. Whether they did harm is not decided here."""

from __future__ import annotations

from pathlib import Path

from wheelguard.rules import global_load, interposed_library, split_library
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.scene import Scene

_RULES = (split_library, interposed_library, global_load)
_PAGES = Path(__file__).with_name("pages")


def find_hazards(scene: Scene) -> tuple[Hazard, ...]:
    """What every rule finds in one process."""
    return tuple(hazard for rule in _RULES for hazard in rule.find(scene))


def pages() -> dict[str, str]:
    """The page that explains each rule, in Markdown. Its first paragraph is a summary."""
    return {page.stem: page.read_text("utf-8") for page in sorted(_PAGES.glob("*.md"))}
