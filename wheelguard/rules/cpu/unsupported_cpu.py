"""A run failed because a package's file needs more than the processor has."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from wheelguard.actions.action import FixAction
from wheelguard.actions.process import ManualStep
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.execution.records import Failure, IllegalInstruction, ObservedRecord
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.cpu import features
from wheelguard.rules.cpu.features import CpuFeature, DecodedInstruction
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk, Scope
from wheelguard.text.prose import listing

#: glibc's loader says this of a file that is marked for a higher level of x86-64.
_LOADERS_REFUSAL = re.compile(r"(/[^\n:]+): CPU ISA level is lower than required")
#: GNU_PROPERTY_X86_ISA_1_NEEDED and its size. Bit 0 of the value that follows stands for level 1.
_NEEDED_LEVEL_PROPERTY = struct.pack("<II", 0xC0008002, 4)
_BASELINE_OPTIONS = {"x86_64": "-march=x86-64", "aarch64": "-march=armv8-a"}


@dataclass(frozen=True)
class _Refusal:
    """What the processor or the loader has refused."""

    path: str
    machine: str
    #: What the file needs. Empty if that is not known.
    lacking: Sequence[CpuFeature]
    #: Goes on from the file's name, to say how the failure came about.
    account: str


def find(record: ObservedRecord) -> Iterator[Hazard]:
    """Find the failures that an instruction, or a file's mark for the loader, has caused."""
    for failure in record.failures:
        if failure.instruction:
            refusal = _refused_instruction(failure.instruction)
        else:
            refusal = _refused_file(failure)
        if refusal and (hazard := _hazard(record, failure, refusal)):
            yield hazard


def _refused_instruction(instruction: IllegalInstruction) -> _Refusal | None:
    decoded = features.decode(instruction.code, instruction.machine)
    if decoded is None:
        return None
    # qemu shows the /proc/cpuinfo of the host.
    flags = frozenset() if instruction.is_emulated else features.host_flags()
    lacking = [feature for feature in decoded.features if feature.flag not in flags]
    if decoded.features and not lacking:
        # Something else forbids the instruction, as Linux does for AMX until a program asks.
        return None

    account = _describe_instruction(decoded)
    absent_flags = [feature.flag for feature in lacking if feature.flag]
    if instruction.is_emulated:
        account += " The emulated processor refused it."
    elif flags and absent_flags:
        account += f" The processor refused it, and /proc/cpuinfo lacks {listing(absent_flags)}."
    else:
        account += " The processor refused it."
    return _Refusal(instruction.file, instruction.machine, lacking, account)


def _describe_instruction(decoded: DecodedInstruction) -> str:
    account = f"ran the instruction {decoded.name}"
    if not decoded.features:
        return f"{account}. wheelguard does not know which feature that belongs to."
    return f"{account}, which needs {listing([feature.name for feature in decoded.features])}."


def _refused_file(failure: Failure) -> _Refusal | None:
    # A message that the program only printed, and survived, is not the cause of its failure.
    match = _LOADERS_REFUSAL.search(f"{failure.detail}\n{failure.causes}")
    if match is None:
        return None
    path = os.path.normpath(match[1])
    level = _needed_level(path)
    lacking = [CpuFeature(f"x86-64-v{level}")] if level else []
    account = (
        "is marked as built for a higher level of x86-64 than this processor has, so the loader "
        "refused it."
    )
    return _Refusal(path, "x86_64", lacking, account)


def _needed_level(path: str) -> int | None:
    """Read the level of x86-64 that a file is marked for."""
    try:
        with open(path, "rb") as file:
            segments = ELFFile(file).iter_segments("PT_NOTE")
            notes = b"".join(segment.data() for segment in segments)
    except (OSError, ELFError):
        return None
    _, _, value = notes.partition(_NEEDED_LEVEL_PROPERTY)
    return int.from_bytes(value[:4], "little").bit_length() or None


def _hazard(record: ObservedRecord, failure: Failure, refusal: _Refusal) -> Hazard | None:
    """Return the hazard, unless the file belongs to the system or to Python."""
    if record.environment is None:
        return None
    site = record.environment.site
    path = _installed_path(site, refusal.path)
    dist = site.owner(path)
    if dist is None:
        return None

    label = site.label(path)
    names = [feature.name for feature in refusal.lacking]
    summary = f"{dist.name} has code that this processor cannot run"
    if names:
        summary = f"{dist.name} needs {listing(names)}, which this processor does not have"
    return Hazard(
        rule="unsupported-cpu",
        risk=Risk.LIKELY,
        summary=summary,
        explanation=f"{label} {refusal.account}",
        distributions=(dist.name,),
        copies=(Copy(distribution=dist.name, library=None, version=None, file=label),),
        fixes=tuple(_fixes(dist, refusal)),
        identity=Identity(subjects=(dist.name, *names)),
        signs=FailureSigns(is_decisive=True, failed_steps=frozenset([failure.step.name])),
        scope=Scope.PROCESS,
    )


def _installed_path(site: Site, real_path: str) -> str:
    """Return the path of a file in its package. An installer may link it from a cache."""
    path = site.resolve(real_path)
    if site.owner(path):
        return path
    for dist in site.distributions.values():
        for file in dist.native_files:
            if site.identity(site.path(dist, file)) == real_path:
                return site.path(dist, file)
    return path


def _fixes(dist: Dist, refusal: _Refusal) -> list[FixAction]:
    needed = listing([feature.name for feature in refusal.lacking])
    machine = f"a processor with {needed}" if needed else "a newer processor"
    levels = [feature.level for feature in refusal.lacking if feature.level]
    if levels:
        machine += f" (x86-64-v{max(levels)} or later)"
    return [
        ManualStep(
            f"use {machine}, and let a virtual machine or an emulator show all its features "
            "(for qemu, -cpu host or -cpu max)"
        ),
        *fixes.pin([dist], "it runs on this processor"),
        fixes.rebuild(
            dist,
            f"compile for every processor ({_BASELINE_OPTIONS[refusal.machine]}, and not "
            "-march=native), and choose faster code at run time, after asking the processor",
        ),
    ]
