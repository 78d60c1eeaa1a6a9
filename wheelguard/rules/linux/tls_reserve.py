"""A model of how glibc hands out the static TLS that it reserves for libraries loaded later.

It follows ``_dl_try_allocate_static_tls`` in ``elf/dl-reloc.c``, and the sizes in ``elf/dl-tls.c``.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from wheelguard.inventory.binary_file import BinaryFile

#: The bytes that glibc reserves by default, and the share of them that TLS descriptors may take.
_SIZE, DEFAULT_SHARE = 1664, 512
#: A block with a stricter alignment than the thread's own data stays dynamic.
_X86_ALIGNMENT, _OTHER_ALIGNMENT = 64, 16
_X86 = (3, 62)


class Request(NamedTuple):
    """A relocation in ``user`` that asks for the whole thread-local block of ``file``."""

    user: BinaryFile
    file: BinaryFile
    #: An initial-exec access, which fails without room. A TLS descriptor falls back to the heap.
    is_required: bool


class Refusal(NamedTuple):
    """A required block that did not fit, and the bytes of each request that was granted before."""

    request: Request
    taken: dict[Request, int]


@dataclass(frozen=True)
class Reserve:
    """The spare static TLS of a process that has just started."""

    size: int = _SIZE
    #: The most bytes for TLS descriptors. None if they may take all, as before glibc 2.32.
    share: int | None = None

    @classmethod
    def tunable(cls, share: int | None = None) -> Reserve:
        """Return the reserve for a value of ``glibc.rtld.optional_static_tls``."""
        share = DEFAULT_SHARE if share is None else share
        return cls(_SIZE - DEFAULT_SHARE + share, share)

    def larger_by(self, size: int) -> Reserve:
        """Return the reserve with some bytes of padding."""
        return dataclasses.replace(self, size=self.size + size)

    def allocate(self, requests: Iterable[Request]) -> tuple[dict[Request, int], list[Refusal]]:
        """Return the bytes of each granted request, with its padding, and the refusals."""
        taken: dict[Request, int] = {}
        refusals: list[Refusal] = []
        decided: set[BinaryFile] = set()
        used, share = 0, self.size if self.share is None else self.share
        for request in requests:
            if request.file in decided:
                continue
            size = _size_after(used, request.file)
            if used + size > self.size:
                if request.is_required:
                    decided.add(request.file)
                    refusals.append(Refusal(request, dict(taken)))
            elif request.is_required or (size <= share and _can_align(request.file)):
                decided.add(request.file)
                taken[request] = size
                used += size
                share -= 0 if request.is_required else size
        return taken, refusals

    def refuses(self, requests: Iterable[Request], file: BinaryFile | None = None) -> bool:
        """Say whether a file, or else any file, does not get the room that it requires."""
        return any(file in (None, each.request.file) for each in self.allocate(requests)[1])


def _size_after(used: int, file: BinaryFile) -> int:
    """Return a block's size with its padding. On x86 the blocks grow downwards."""
    size, alignment = file.elf.tls_size, file.elf.tls_alignment
    return size + -(used + size if file.elf.machine in _X86 else used) % alignment


def _can_align(file: BinaryFile) -> bool:
    most = _X86_ALIGNMENT if file.elf.machine in _X86 else _OTHER_ALIGNMENT
    return file.elf.tls_alignment <= most
