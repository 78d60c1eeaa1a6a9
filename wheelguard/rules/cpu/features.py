"""Tell which optional features of a processor an instruction needs, and which this host has."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelguard.text import toml

_ARM_INSTRUCTION_BYTES = 4
#: The instructions of Arm that give SIGILL on purpose, whatever the processor has.
_ARM_TRAPS = (
    "00000000 00000000 ........ ........",  # udf
    "11010100 ........ ........ ........",  # hlt, and the others that raise an exception
    "11010101 00000011 0010.... ...11111",  # hints, such as the check of a signed pointer
    "11111111 11111111 11111111 11111111",  # padding, which is no instruction
)
_FLAGS_LINE = re.compile(r"(?m)^(?:flags|Features)\s*:(.*)$")


@dataclass(frozen=True)
class CpuFeature:
    """Something that only some processors of an architecture can do."""

    name: str
    #: The word for the feature in ``/proc/cpuinfo``, if Linux has one.
    flag: str | None = None
    #: The first of the levels x86-64-v2 to x86-64-v4 that includes the feature.
    level: int | None = None


@dataclass(frozen=True)
class DecodedInstruction:
    """An instruction that not every processor of its architecture has."""

    #: The mnemonic, or else the encoding.
    name: str
    #: Empty if they are not known.
    features: tuple[CpuFeature, ...]


def decode(code: bytes, machine: str) -> DecodedInstruction | None:
    """Decode the first instruction. None for a trap, and for whatever no feature would help."""
    if machine == "x86_64":
        return _decode_x86(code)
    if machine == "aarch64":
        return _decode_arm(code)
    return None


def host_flags() -> frozenset[str]:
    """Return the features that Linux lists for this host. Empty if it does not tell."""
    try:
        match = _FLAGS_LINE.search(Path("/proc/cpuinfo").read_text("ascii", "replace"))
    except OSError:
        return frozenset()
    return frozenset(match[1].split()) if match else frozenset()


@functools.cache
def _table() -> dict[str, Any]:
    return toml.load(Path(__file__).with_suffix(".toml"))


def _decode_x86(code: bytes) -> DecodedInstruction | None:
    try:
        import iced_x86
    except ImportError:  # it is installed only on x86_64, and this host emulates that machine
        return None

    instruction = iced_x86.Decoder(64, code).decode()
    # Neither ud2 nor invalid bytes need a feature of the table.
    features = []
    for key, entry in _table()["x86_64"].items():
        if getattr(iced_x86.CpuidFeature, key) in instruction.cpuid_features():
            features.append(CpuFeature(**entry))
    if not features:
        return None
    formatter = iced_x86.Formatter(iced_x86.FormatterSyntax.INTEL)
    return DecodedInstruction(formatter.format_mnemonic(instruction), tuple(features))


def _decode_arm(code: bytes) -> DecodedInstruction | None:
    word = int.from_bytes(code[:_ARM_INSTRUCTION_BYTES], "little")
    if any(_matches(word, pattern) for pattern in _ARM_TRAPS):
        return None
    name = f"0x{word:08x}"
    for entry in _table()["aarch64"]:
        if any(_matches(word, pattern) for pattern in entry["patterns"]):
            return DecodedInstruction(name, (CpuFeature(entry["name"], entry["flag"]),))
    return DecodedInstruction(name, features=())


def _matches(word: int, pattern: str) -> bool:
    return re.fullmatch(pattern.replace(" ", ""), f"{word:032b}") is not None
