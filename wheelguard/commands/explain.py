"""``explain``: describe a rule, or list all rules."""

from __future__ import annotations

from wheelguard.errors import WheelguardError
from wheelguard.reporting.pages import pages
from wheelguard.text.prose import suggestion


def list_rules() -> str:
    """Return a Markdown list of the rules, each with the first line of its page."""
    return "\n".join(f"- **{rule}**: {page.splitlines()[0]}" for rule, page in pages().items())


def describe_rule(rule: str) -> str:
    """Return a rule's page in Markdown. Raises ``WheelguardError`` for an unknown rule."""
    known = pages()
    if rule not in known:
        raise WheelguardError(f"there is no rule named {rule!r}. {suggestion(rule, list(known))}")
    return f"**{rule}**\n\n{known[rule]}"
