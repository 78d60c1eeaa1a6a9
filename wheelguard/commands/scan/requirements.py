"""``scan -r``: scan the wheels that requirements files and lock files ask for."""

from __future__ import annotations

from wheelguard.commands.scan import root
from wheelguard.commands.scan.groups import analyse
from wheelguard.commands.scan.inputs import ScanInputs, arrange, for_platform
from wheelguard.commands.scan.report_paths import with_paths_replaced
from wheelguard.commands.scan.request import ScanRequest
from wheelguard.environment import targets
from wheelguard.environment.installed import installed
from wheelguard.environment.releases import Releases
from wheelguard.environment.site import Site
from wheelguard.host import progress
from wheelguard.host.disk import scratch_folder
from wheelguard.install.projects.fetch import FetchedWheels, fetch
from wheelguard.model import Report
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
        folder = scratch.resolve()
        given_names = {wheel.name for wheel in request.wheels}
        fetched = fetch(
            options.requirement_files,
            options.parts,
            interpreter,
            folder,
            given_names,
            destination,
            options.home,
            options.earlier_file,
        )
        site = for_platform(installed(fetched.interpreter), destination.platform)
        result = analyse(
            _inputs_from(request, fetched, site),
            request.host(),
            require=options.require,
            has_targets=bool(request.names or request.wheels),
            hashes=options.hashes,
            is_brief=options.is_brief,
            check_arguments=options.check_arguments(),
        )
    stable_paths = {
        f"{fetched.site_packages}/": "",
        str(fetched.site_packages): "site-packages",
        fetched.interpreter.executable: interpreter.executable,
        str(folder): "<scratch>",
    }
    releases: dict[str, str | None] = dict.fromkeys(skipped.file for skipped in fetched.skipped)
    releases.update(fetched.locked)
    releases.update({name: dist.version for name, dist in site.distributions.items()})
    return with_paths_replaced(result.report, stable_paths), releases


def _inputs_from(request: ScanRequest, fetched: FetchedWheels, site: Site) -> ScanInputs:
    """Group the given wheels with the targets among the fetched packages."""
    place = f"the wheels of {listing(request.options.requirement_files)}"
    if fetched.skipped:
        missing = [skipped.file for skipped in fetched.skipped]
        place += f" (there is none for {listing(missing, _MOST_NAMES_LISTED)})"
    names = request.names
    if request.options.earlier_file:  # a target may have come after the baseline
        names = targets.among_installed(names, site, fetched.interpreter)
    chosen = targets.resolve(names, site, fetched.interpreter, place)
    if not (chosen or request.wheels or fetched.skipped):  # pure Python throughout, which is clean
        chosen = [targets.for_distribution(dist) for dist in site.distributions.values()]

    # The interpreter that has unpacked another machine's wheels says nothing about them.
    is_foreign = request.linux.is_root and not root.can_run(request.linux, fetched.interpreter)
    interpreter = None if is_foreign or request.options.destination else fetched.interpreter
    inputs = arrange(request, named=chosen, base=site, interpreter=interpreter)
    inputs.skipped += fetched.skipped
    if not request.names:
        given_names = {wheel.name for wheel in request.wheels}
        inputs.unnamed = frozenset(site.distributions.keys() - given_names)
    return inputs
