"""What one process asks of the spare static TLS, and which reserve its glibc has."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.linux.tls_reserve import TlsRequest, TlsReserve
from wheelguard.rules.process_view import ProcessView

TUNABLE = "glibc.rtld.optional_static_tls"
#: The release that limited the share of TLS descriptors, and added the tunable.
_FIRST_WITH_TUNABLE = (2, 32)
#: The glibc of manylinux2014, the first standard for machines other than x86.
_OLDEST = (2, 17)
_MANYLINUX_TAG = re.compile(r"manylinux_(\d+)_(\d+)_")


def requests_of(process: ProcessView) -> list[TlsRequest]:
    """List the requests of the files loaded after start-up, in the order of relocation."""
    requests = []
    for user in process.files:
        if not _is_loaded_after_start(process, user):
            continue
        for request in _requests_from(process, user):
            if _takes_from_reserve(process, request.file):
                requests.append(request)
    if len(requests) < 2:
        return requests
    return _in_relocation_order(process, requests)


def _requests_from(process: ProcessView, user: BinaryFile) -> Iterator[TlsRequest]:
    """Yield the initial-exec requests first: descriptors are in the later table of relocations."""
    elf = user.elf
    if elf.has_static_tls:
        yield TlsRequest(user, user, is_required=True)
    for provider in _providers(process, user, elf.symbols.static_tls):
        yield TlsRequest(user, provider, is_required=True)

    if elf.has_own_tls_descriptor:
        yield TlsRequest(user, user, is_required=False)
    for provider in _providers(process, user, elf.symbols.tls_descriptors):
        yield TlsRequest(user, provider, is_required=False)


def _providers(
    process: ProcessView, user: BinaryFile, names: frozenset[str]
) -> Iterator[BinaryFile]:
    """Yield the files to which any of a user's references to some names is bound."""
    if not names:
        return
    for path, bound_names in process.bindings.bound.get(user.path, {}).items():
        if names.isdisjoint(bound_names):
            continue
        provider = process.catalog.get(path)
        if provider is not None:
            yield provider


def _is_loaded_after_start(process: ProcessView, file: BinaryFile) -> bool:
    loaded = process.bindings.objects.get(file.path)
    return loaded is not None and loaded.root != process.bindings.executable


def _takes_from_reserve(process: ProcessView, file: BinaryFile) -> bool:
    """Tell whether a file has a thread-local block that got no room when the process started."""
    if not file.elf.tls_size:
        return False
    return _is_loaded_after_start(process, file) and not process.is_runtime(file.path)


def _in_relocation_order(process: ProcessView, requests: list[TlsRequest]) -> list[TlsRequest]:
    """Sort requests by their ``dlopen``, and then by the order in which the files were bound."""
    objects = process.bindings.objects
    positions = {path: position for position, path in enumerate(process.bindings.bound)}

    def binding_position(user: BinaryFile) -> int:
        path = objects[user.path].path
        if path in positions:
            return positions[path]
        # A file with references and no binding was refused, or its load had failed by then.
        if user.elf.symbols.referenced.any():
            return len(positions)
        return -1

    def sort_key(request: TlsRequest) -> tuple[int, int, int]:
        loaded = objects[request.user.path]
        opened = objects.get(loaded.root, loaded)
        # Dependencies are loaded after their users, and are relocated before them.
        return opened.time, binding_position(request.user), -loaded.time

    return sorted(requests, key=sort_key)


def glibc_of(process: ProcessView) -> tuple[int, ...]:
    """Return the release of glibc. If that is unknown, the oldest that all wheels' tags allow."""
    if process.glibc_search.glibc:
        return process.glibc_search.glibc
    return max((_oldest_glibc_for(dist) for dist in process.distributions), default=_OLDEST)


def _oldest_glibc_for(dist: Dist) -> tuple[int, ...]:
    releases = []
    for tag in dist.platforms:
        match = _MANYLINUX_TAG.match(tag)
        if match is not None:
            releases.append((int(match[1]), int(match[2])))
    if not releases:
        return _OLDEST
    return max(_OLDEST, min(releases))


def reserve_of(process: ProcessView) -> TlsReserve:
    """Return the reserve that the process starts with."""
    share = process.glibc_search.tunable(TUNABLE)
    if share is not None and not process.glibc_search.glibc:
        # The release is unknown here, but a user who sets the tunable knows that it exists.
        return TlsReserve.tunable(share)
    if glibc_of(process) >= _FIRST_WITH_TUNABLE or _has_backport(process):
        return TlsReserve.tunable(share)
    return TlsReserve()


def _has_backport(process: ProcessView) -> bool:
    """Tell whether the loader of an older glibc has the tunable, as that of RHEL 8 does."""
    loader = _find_loader(process)
    if loader is None:
        return False
    # The contents may be a memory map, where `in` would test for a single byte.
    return process.catalog.site.read(loader.path).find(TUNABLE.encode()) >= 0


def _find_loader(process: ProcessView) -> BinaryFile | None:
    """Return the dynamic loader, which the C library needs and has in its own folder."""
    for file in process.files:
        if file.name != "libc.so.6" or file.owner is not None:
            continue
        folder = os.path.dirname(file.path)
        for name in file.elf.needed:
            loader = process.glibc_search.find(f"{folder}/{name}", [file])
            if loader is not None:
                return loader
    return None
