"""The messages of particular libraries, read from ``log_messages.toml``."""

from __future__ import annotations

from pathlib import Path

from wheelguard.text import toml

_DATA = toml.load(Path(__file__).with_suffix(".toml"))

#: For each kind of message, one regular expression that matches any of its forms.
PATTERNS = {kind: "|".join(forms) for kind, forms in _DATA["patterns"].items()}
#: Each has a ``pattern``, a ``meaning`` and ``advice``. The last matches every warning.
DECODER_WARNINGS: list[dict[str, str]] = _DATA["decoder-warnings"]
