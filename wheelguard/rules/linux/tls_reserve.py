"""A model of how glibc hands out the static TLS that it reserves for libraries loaded later.

It follows ``_dl_try_allocate_static_tls`` in ``elf/dl-reloc.c``, and the sizes in ``elf/dl-tls.c``.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from wheelguard.inventory.binary_file import BinaryFile

#: The bytes that glibc reserves by default.
_DEFAULT_SIZE = 1664
#: The part of those bytes that TLS descriptors may take.
DEFAULT_SHARE = 512
#: A block with a stricter alignment than the thread's own data stays dynamic.
_X86_ALIGNMENT = 64
_OTHER_ALIGNMENT = 16
#: The numbers of machines in an ELF header.
EM_386 = 3
EM_ARM = 40
EM_X86_64 = 62


class TlsRequest(NamedTuple):
    """A relocation in ``user`` that asks for the whole thread-local block of ``file``."""

    user: BinaryFile
    file: BinaryFile
    #: An initial-exec access, which fails without room. A TLS descriptor falls back to the heap.
    is_required: bool


class TlsRefusal(NamedTuple):
    """A required block that did not fit, and the bytes of each request that was granted before."""

    request: TlsRequest
    taken: dict[TlsRequest, int]


@dataclass(frozen=True)
class TlsReserve:
    """The spare static TLS of a process that has just started."""

    size: int = _DEFAULT_SIZE
    #: The most bytes for TLS descriptors. None if they may take all, as before glibc 2.32.
    share: int | None = None

    @classmethod
    def tunable(cls, share: int | None = None) -> TlsReserve:
        """Return the reserve for a value of ``glibc.rtld.optional_static_tls``."""
        if share is None:
            share = DEFAULT_SHARE
        return cls(size=_DEFAULT_SIZE - DEFAULT_SHARE + share, share=share)

    def larger_by(self, size: int) -> TlsReserve:
        """Return the reserve with some bytes of padding."""
        return dataclasses.replace(self, size=self.size + size)

    def allocate(
        self, requests: Iterable[TlsRequest]
    ) -> tuple[dict[TlsRequest, int], list[TlsRefusal]]:
        """Return the bytes of each granted request, with its padding, and the refusals."""
        taken: dict[TlsRequest, int] = {}
        refusals: list[TlsRefusal] = []
        decided: set[BinaryFile] = set()
        used = 0
        share_left = self.size if self.share is None else self.share
        for request in requests:
            if request.file in decided:
                continue
            size = _padded_size(request.file, used)
            fits = used + size <= self.size
            if request.is_required and not fits:
                decided.add(request.file)
                refusals.append(TlsRefusal(request, dict(taken)))
                continue
            if not request.is_required:
                # A descriptor that gets no room decides nothing: the block may be required later.
                if not fits or size > share_left or not _can_align(request.file):
                    continue
                share_left -= size
            decided.add(request.file)
            taken[request] = size
            used += size
        return taken, refusals

    def refuses(self, requests: Iterable[TlsRequest], file: BinaryFile | None = None) -> bool:
        """Tell whether a file, or else any file, does not get the room that it requires."""
        _taken, refusals = self.allocate(requests)
        if file is None:
            return bool(refusals)
        return any(refusal.request.file is file for refusal in refusals)


def _padded_size(file: BinaryFile, used: int) -> int:
    """Return the size of a file's block with its padding, after ``used`` bytes are taken."""
    size = file.elf.tls_size
    # The start of the block must be aligned. On x86 the blocks grow downwards, so the start is
    # the far end.
    start = used + size if _is_x86(file) else used
    padding = -start % file.elf.tls_alignment
    return size + padding


def _can_align(file: BinaryFile) -> bool:
    strictest = _X86_ALIGNMENT if _is_x86(file) else _OTHER_ALIGNMENT
    return file.elf.tls_alignment <= strictest


def _is_x86(file: BinaryFile) -> bool:
    return file.elf.machine in (EM_386, EM_X86_64)
