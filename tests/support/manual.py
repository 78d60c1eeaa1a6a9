"""The checkout's files, and the code blocks of its manual."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text())
