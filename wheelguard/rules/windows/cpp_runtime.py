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
from wheelguard.rules.name_clashes.clash import Clash, Link
from wheelguard.rules.name_clashes.recorded_links import responsible_path
from wheelguard.rules.process_view import ProcessView

_RUNTIME_DLL = "msvcp140.dll"
_FIRST_WITH_CONSTEXPR_MUTEX = (14, 40)
_LOCK = "_Mtx_lock"
#: The function that the older constructor calls.
_INITIALIZE = "_Mtx_init_in_situ"
#: Most packages use the runtime, so its own name would not single out the pairs that are at risk.
_CLAIMED_NAMES = frozenset(["constexpr mutex"])


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield a claim for each old runtime, and for each file that needs a new runtime."""
    for file in process.files:
        # A copy with a hashed name cannot take the place of another package's runtime.
        is_old = file.name.lower() == _RUNTIME_DLL and _is_old_runtime(file)
        if is_old or _needs_new_runtime(file, _RUNTIME_DLL):
            yield NameClaim(
                is_imposed=is_old,
                path=responsible_path(process, file),
                copy="old" if is_old else "new",
                names=_CLAIMED_NAMES,
            )


def judge(link: Link) -> Clash | None:
    """Return a clash if the loaded file is a runtime that cannot lock its user's mutexes."""
    if not _is_old_runtime(link.loaded) or not _needs_new_runtime(link.user, link.name):
        return None
    version = ".".join(str(number) for number in link.user.pe.linker_version)
    problem = (
        f"is older than 14.40, and {link.user.name} was linked with {version}. The process "
        "crashes with an access violation when that code locks a std::mutex"
    )
    # A package that always gets its own copy has been tried with it, so it may never take the lock.
    is_own_copy = link.loaded.owner is link.user.owner
    risk = Risk.POSSIBLE if is_own_copy else Risk.LIKELY
    return Clash(link, risk, problem, symbols=(_LOCK,))


def _is_old_runtime(file: BinaryFile) -> bool:
    version = file.pe.file_version
    if not version or unhashed(file.name.lower()) != _RUNTIME_DLL:
        return False
    return version < _FIRST_WITH_CONSTEXPR_MUTEX


def _needs_new_runtime(user: BinaryFile, runtime_name: str) -> bool:
    imports = imports_from(user, runtime_name)
    has_constexpr_mutex = _LOCK in imports and _INITIALIZE not in imports
    return has_constexpr_mutex and user.pe.linker_version >= _FIRST_WITH_CONSTEXPR_MUTEX
