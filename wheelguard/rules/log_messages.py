"""The messages of particular libraries, read from ``log_messages.toml``."""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict

from wheelguard.text import toml


class DecoderWarning(TypedDict):
    """A warning that image decoders print, with what it means and what the user should do."""

    pattern: str
    meaning: str
    advice: str


_DATA = toml.load(Path(__file__).with_suffix(".toml"))

#: For each kind of message, one regular expression that matches any of its forms.
PATTERNS = {kind: "|".join(forms) for kind, forms in _DATA["patterns"].items()}
#: The first match counts. The last entry matches every warning.
DECODER_WARNINGS: list[DecoderWarning] = _DATA["decoder-warnings"]
