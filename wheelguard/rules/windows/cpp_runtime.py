"""Microsoft's C++ runtime is older than the code that uses it.

From version 14.40, the constructor of ``std::mutex`` is ``constexpr`` and no longer calls the
runtime. An older runtime then follows a null pointer when it locks the mutex.
"""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import unhashed
from wheelguard.loader.windows.search import imports_from
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import Risk
from wheelguard.rules.name_clashes import Clash, Link, imposer
from wheelguard.rules.process_view import ProcessView

NAME = "msvcp140.dll"
_CONSTEXPR_MUTEX = (14, 40)


def _is_old(file: BinaryFile) -> bool:
    version = file.pe.file_version
    return unhashed(file.name.lower()) == NAME and bool(version and version < _CONSTEXPR_MUTEX)


def _needs_new(user: BinaryFile, name: str) -> bool:
    imports = imports_from(user, name)
    is_constexpr = "_Mtx_lock" in imports and "_Mtx_init_in_situ" not in imports
    return is_constexpr and user.pe.linker_version >= _CONSTEXPR_MUTEX


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Most packages use the runtime, so those at risk have a name of their own."""
    for file in process.files:
        is_old = file.name.lower() == NAME and _is_old(file)
        if is_old or _needs_new(file, NAME):
            yield NameClaim(
                is_old, imposer(process, file), str(is_old), frozenset(["constexpr mutex"])
            )


def clash(link: Link) -> Clash | None:
    """Describe a runtime that cannot lock its user's mutexes."""
    if not (_is_old(link.loaded) and _needs_new(link.user, link.name)):
        return None
    version = ".".join(map(str, link.user.pe.linker_version))
    problem = (
        f"is older than 14.40, and {link.user.name} was linked with {version}. The process "
        "crashes with an access violation when that code locks a std::mutex"
    )
    # A package that always gets its own copy has been tried with it, so it may never take the lock.
    is_own = link.loaded.owner is link.user.owner
    return Clash(link, Risk.POSSIBLE if is_own else Risk.LIKELY, problem, ("_Mtx_lock",))
