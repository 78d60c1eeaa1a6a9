"""Tell what any use of a wheel loads, if the wheel has only DLLs and no module to import."""

from __future__ import annotations

from collections import Counter

from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import depend_on
from wheelguard.inventory.catalog import Catalog


def core_dlls(dist: Dist, catalog: Catalog) -> list[str]:
    """Return the paths of the DLLs that most other DLLs of such a wheel need.

    The list is empty if a package requires the wheel: that package's import shows what is loaded.
    """
    if dist.modules or dist.platform.system != "windows":
        return []
    depend_on("all:")  # any distribution may come to require the wheel
    if catalog.site.required_by(dist):
        return []
    dlls = [file for file in catalog.files(dist) if file.is_library]
    users: Counter[str] = Counter()
    for dll in dlls:
        users.update(dll.native.needed)
    half_of_the_others = (len(dlls) - 1) / 2
    return [dll.path for dll in dlls if users[dll.name.lower()] > half_of_the_others]
