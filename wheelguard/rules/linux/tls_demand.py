"""What one process asks of the spare static TLS, and which reserve its glibc has."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.linux.tls_reserve import Request, Reserve
from wheelguard.rules.process_view import ProcessView

TUNABLE = "glibc.rtld.optional_static_tls"
#: The release that limited the share of TLS descriptors, and added the tunable.
_FIRST_WITH_TUNABLE = (2, 32)
#: The glibc of manylinux2014, the first standard for machines other than x86.
_OLDEST = (2, 17)


def requests_of(process: ProcessView) -> list[Request]:
    """List the requests of the files loaded after start-up, in the order of relocation."""
    bindings = process.bindings
    found = [
        request
        for user in process.files
        if bindings.objects[user.path].root != bindings.executable
        for request in _requests_from(process, user)
        if request.file.elf.tls_size and _is_late(process, request.file.path)
    ]
    if len(found) < 2:
        return found
    places = {path: place for place, path in enumerate(bindings.bound)}

    def moment(request: Request) -> tuple[int, int, int]:
        loaded = bindings.objects[request.user.path]
        # A file with references and no binding was refused, or its load had failed by then.
        unknown = len(places) if request.user.elf.symbols.referenced.any() else -1
        opened = bindings.objects.get(loaded.root, loaded)
        return opened.time, places.get(loaded.path, unknown), -loaded.time

    return sorted(found, key=moment)


def _requests_from(process: ProcessView, user: BinaryFile) -> Iterator[Request]:
    """Yield the initial-exec requests first: descriptors are in the later table of relocations."""
    elf = user.elf
    for is_required, is_own, names in (
        (True, elf.has_static_tls, elf.symbols.static_tls),
        (False, elf.has_own_tls_descriptor, elf.symbols.tls_descriptors),
    ):
        if is_own:
            yield Request(user, user, is_required)
        for path, bound in process.bindings.bound.get(user.path, {}).items() if names else ():
            if not names.isdisjoint(bound) and (file := process.catalog.get(path)):
                yield Request(user, file, is_required)


def _is_late(process: ProcessView, path: str) -> bool:
    loaded = process.bindings.objects.get(path)
    is_late = loaded is not None and loaded.root != process.bindings.executable
    return is_late and not process.is_runtime(path)


def glibc_of(process: ProcessView) -> tuple[int, ...]:
    """Return the release of glibc. If it is unknown, the oldest that all wheels' tags allow."""
    return process.glibc_search.glibc or max(
        map(_oldest_for, process.distributions), default=_OLDEST
    )


def _oldest_for(dist: Dist) -> tuple[int, ...]:
    tags = (re.match(r"manylinux_(\d+)_(\d+)_", tag) for tag in dist.platforms)
    return max(_OLDEST, min(((int(tag[1]), int(tag[2])) for tag in tags if tag), default=_OLDEST))


def reserve_of(process: ProcessView) -> Reserve:
    """Return the reserve that the process starts with."""
    share = process.glibc_search.tunable(TUNABLE)
    is_trusted = share is not None and not process.glibc_search.glibc  # its user knows the system
    if is_trusted or glibc_of(process) >= _FIRST_WITH_TUNABLE or _has_backport(process):
        return Reserve.tunable(share)
    return Reserve()


def _has_backport(process: ProcessView) -> bool:
    """Look for the tunable's name in the loader, which is in the folder of the C library."""
    for libc in (file for file in process.files if file.name == "libc.so.6" and not file.owner):
        for name in libc.elf.needed:
            if loader := process.glibc_search.find(f"{os.path.dirname(libc.path)}/{name}", [libc]):
                return process.catalog.site.read(loader.path).find(TUNABLE.encode()) >= 0
    return False
