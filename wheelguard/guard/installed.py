"""Read the guard that a site has, and make sure that it is complete and unchanged."""

from __future__ import annotations

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.errors import WheelguardError
from wheelguard.guard import NAME, PACKAGE, RECORD, START_UP_FILES
from wheelguard.guard.record import GuardRecord, from_json, version_of


def installed_record(site: Site) -> GuardRecord:
    """Return the record of a site's guard. Raises ``WheelguardError`` if the guard is damaged."""
    dist = site.distributions.get(NAME)
    if dist is None:
        return GuardRecord(fixes=())
    try:
        files = _read_files(site, dist)
        record = from_json(files[RECORD].encode())
        _refuse_changes(site, dist, version_of(files))
    except ValueError as error:
        raise WheelguardError(f"{NAME} {dist.version} cannot be used: {error}") from None
    return record


def _read_files(site: Site, dist: Dist) -> dict[str, str]:
    """Return the text of the guard's files, in the order in which its version covers them."""
    sources = sorted(file for file in dist.files if file.endswith(".py"))
    files = {}
    for file in [*START_UP_FILES, *sources, RECORD]:
        if file not in dist.files:
            raise ValueError(f"{file} is missing")
        try:
            files[file] = site.read_text(site.path(dist, file)).decode(errors="replace")
        except OSError:
            raise ValueError(f"{file} is missing or cannot be read") from None
    return files


def _refuse_changes(site: Site, dist: Dist, version_of_files: str) -> None:
    if version_of_files == dist.version:
        return
    # A guard that was unpacked over another leaves the metadata of both.
    if not site.names_in(f"{dist.root}/{PACKAGE}-{version_of_files}.dist-info"):
        raise ValueError("one of its files is missing or changed")
