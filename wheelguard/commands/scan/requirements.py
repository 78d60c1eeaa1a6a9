"""``scan -r``: scan the wheels that requirements files and lock files ask for."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from wheelguard.commands.scan import root
from wheelguard.commands.scan.cache_file import CacheFile
from wheelguard.commands.scan.code_state import code_state
from wheelguard.commands.scan.groups import analyse
from wheelguard.commands.scan.inputs import ScanInputs, arrange, for_platform
from wheelguard.commands.scan.report_paths import with_paths_replaced
from wheelguard.commands.scan.request import ScanRequest
from wheelguard.environment import targets
from wheelguard.environment.destination import Destination
from wheelguard.environment.fetched_files import ENVIRONMENT, FetchedFiles
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter, find_interpreter
from wheelguard.environment.releases import Releases
from wheelguard.environment.site import Site
from wheelguard.host import progress
from wheelguard.host.cache import cache_folder
from wheelguard.host.disk import scratch_folder
from wheelguard.install.projects.batches import batches
from wheelguard.install.projects.fetch import FetchedWheels, WheelFetcher
from wheelguard.install.wheel_cache.folder import WheelCache
from wheelguard.model import Report, Skipped
from wheelguard.rules import missing_capability
from wheelguard.text.prose import listing

_MOST_NAMES_LISTED = 6


def scan_requirements(request: ScanRequest) -> tuple[Report, Releases]:
    """Scan the given wheels with the named packages, or with each listed package that is native.

    The second result has all packages that the files list, whether they were scanned or not.
    """
    options = request.options
    interpreter = request.interpreter
    assert interpreter is not None, "files of requirements are resolved for an interpreter"
    missing_capability.validate(options.require)  # before the downloads
    destination = options.destination
    if request.linux.is_root:
        destination = root.destination_in(request.linux, destination)
    with scratch_folder() as scratch:
        progress.show("Fetching the wheels")
        fetched = _fetch(request, interpreter, destination, scratch.resolve())
        skipped = _skipped(request, fetched)
        files = FetchedFiles(fetched.wheels, interpreter.executable)
        isolated = interpreter
        if interpreter.variables.get("PYTHONPATH"):
            isolated = find_interpreter(interpreter.executable, isolated=True, inert=True)
        python = files.interpreter(isolated, fetched.site_packages)
        site = for_platform(installed(python, request.linux, files), destination.platform)
        result = analyse(
            _inputs_from(request, skipped, site, python),
            request.host(),
            require=options.require,
            has_targets=bool(request.names or request.wheels),
            cache=_steps_cache(request, site, python, destination),
            hashes=options.hashes,
            is_brief=options.is_brief,
            check_arguments=options.check_arguments(),
        )
    site_packages = f"{ENVIRONMENT}/{fetched.site_packages}"
    stable_paths = {
        f"{site_packages}/": "",
        site_packages: "site-packages",
        python.executable: interpreter.executable,
        ENVIRONMENT: "<scratch>/env",
    }
    releases: dict[str, str | None] = dict.fromkeys(package.file for package in skipped)
    releases.update(fetched.locked)
    releases.update({name: dist.version for name, dist in site.distributions.items()})
    return with_paths_replaced(result.report, stable_paths), releases


def _fetch(
    request: ScanRequest, interpreter: Interpreter, destination: Destination, folder: Path
) -> FetchedWheels:
    options = request.options
    all_batches = batches(
        options.requirement_files,
        options.parts,
        destination.as_interpreter(interpreter),
        folder,
        builds=False,
        earlier=options.earlier_file,
    )
    used_batches = [batch for batch in all_batches if batch.files]
    for batch in used_batches:
        batch.home = batch.home or options.home
        if batch.lock and destination.python:
            batch.lock.allow_any_python()

    return WheelFetcher(folder, interpreter, destination, _wheel_cache(request)).fetch(used_batches)


def _wheel_cache(request: ScanRequest) -> WheelCache | None:
    options = request.options
    if not options.cache:
        return None
    details = []
    if options.hashes:
        details.append("hashes")
    if not options.is_brief:
        details.append("version scripts")
    if not request.names:
        details.append("every package")
    return WheelCache(cache_folder("wheels"), code_state(), details)


def _steps_cache(
    request: ScanRequest, site: Site, python: Interpreter, destination: Destination
) -> CacheFile | None:
    """Return the file for the results of single steps. It fits every copy of the project."""
    options = request.options
    if not options.cache or request.wheels:
        return None
    host = request.host()
    # Each step is checked against its own inputs, so the names only keep projects apart.
    files = [Path(file).absolute().parts[-2:] for file in options.requirement_files]
    key = (
        files,
        request.names,
        python,
        python.access.real(python.executable),
        destination,
        # The host has the path of the user's environment, whose packages do not count here.
        dataclasses.replace(host, interpreter=""),
        # The loader's variables may name relative folders.
        os.getcwd() if host.environment else None,
        request.linux.state(site.current_stamp),
    )
    return CacheFile("steps", key)


def _skipped(request: ScanRequest, fetched: FetchedWheels) -> list[Skipped]:
    """Return the packages that have no wheel, unless the user has given one."""
    given_names = {wheel.name for wheel in request.wheels}
    return [package for package in fetched.skipped if package.file not in given_names]


def _inputs_from(
    request: ScanRequest, skipped: list[Skipped], site: Site, python: Interpreter
) -> ScanInputs:
    """Group the given wheels with the targets among the fetched packages."""
    place = f"the wheels of {listing(request.options.requirement_files)}"
    if skipped:
        missing = [package.file for package in skipped]
        place += f" (there is none for {listing(missing, _MOST_NAMES_LISTED)})"
    names = request.names
    if request.options.earlier_file:  # a target may have come after the baseline
        names = targets.among_installed(names, site, python)
    chosen = targets.resolve(names, site, python, place)
    if not (chosen or request.wheels or skipped):  # pure Python throughout, which is clean
        chosen = [targets.for_distribution(dist) for dist in site.distributions.values()]

    # The interpreter that has unpacked another machine's wheels says nothing about them.
    is_foreign = request.linux.is_root and not root.can_run(request.linux, python)
    interpreter = None if is_foreign or request.options.destination else python
    inputs = arrange(request, named=chosen, base=site, interpreter=interpreter)
    inputs.skipped += skipped
    if not request.names:
        given_names = {wheel.name for wheel in request.wheels}
        inputs.unnamed = frozenset(site.distributions.keys() - given_names)
    return inputs
