"""Make the actions that more than one rule offers, from what a process shows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from wheelguard.actions import snippets
from wheelguard.actions.action import FixAction
from wheelguard.actions.imports import BindDeeply, LoadLocally, RestoreSetting
from wheelguard.actions.packages import PinAnotherRelease, Reinstall
from wheelguard.actions.process import ExportVariable, Preload
from wheelguard.actions.publishers import HideSymbols, OpenLocally, Rebuild
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Order
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.process import RunAroundImport
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.signature import is_hashed
from wheelguard.loader.bindings import GlobalLoad
from wheelguard.model import Location
from wheelguard.rules.names import TEMPLATES
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.escapes import shell_word

#: With more files than this, a command finds them instead of listing them.
_MOST_FILES = 3


def imports_before(process: ProcessView, module: str) -> Order | None:
    """Return the targets that stay before code around a module's import.

    Return None if no such code can be advised, because no import statement leads to the module.
    """
    importer = process.importers.get(module)
    if module not in process.targets and not importer:
        return None
    if not snippets.is_module(module):
        return None
    earlier = []
    for target in process.targets:
        if target in (module, importer):
            break
        earlier.append(target)
    return tuple(earlier)


def bind_deeply(process: ProcessView, path: str) -> list[FixAction]:
    """Advise RTLD_DEEPBIND for the import that has loaded an object."""
    objects = process.bindings.objects
    cause = objects[objects[path].root].cause
    if not cause.route or not cause.target:
        return []
    earlier = imports_before(process, cause.target)
    if earlier is None:
        return []
    return [BindDeeply(cause.target, cause.route, earlier=earlier, order=process.order)]


def load_locally(process: ProcessView, load: GlobalLoad) -> list[FixAction]:
    """Advise RTLD_LOCAL: a wrapper for the user, and the changed line for the publisher."""
    actions: list[FixAction] = []
    cause = load.cause
    if cause.route and cause.target:
        earlier = imports_before(process, cause.target)
        if earlier is not None:
            callers = _calling_packages(process, cause.location)
            actions.append(
                LoadLocally(
                    cause.target, cause.route, callers, earlier=earlier, order=process.order
                )
            )
    opener = process.opener(load)
    if opener:
        actions.append(
            OpenLocally(
                distribution=opener.name,
                file_name=(load.root or "the library").rpartition("/")[2],
                location=cause.location,
                changed_line=_changed_line(process, opener, cause.location),
            )
        )
    return actions


def _calling_packages(process: ProcessView, location: Location | None) -> tuple[str, ...]:
    """Name the packages of the distribution whose line was seen to open a library."""
    if location is None or not process.is_observed:
        return ()
    author = process.author(location)
    if author is None or location.file not in author.package_of:
        return ()
    return tuple(sorted({author.package_of[location.file], *author.modules}))


def _changed_line(process: ProcessView, dist: Dist, location: Location | None) -> str | None:
    """Return a line of source with RTLD_LOCAL in place of RTLD_GLOBAL, if it has that word."""
    if location is None:
        return None
    site = process.catalog.site
    try:
        lines = site.read_text(site.path(dist, location.file)).splitlines()
    except OSError:
        return None
    if not 1 <= location.line <= len(lines):
        return None
    line = lines[location.line - 1].decode(errors="replace").strip()
    # A bare RTLD_GLOBAL was imported by name, and RTLD_LOCAL may not have been.
    changed = re.sub(r"(?<!\.)RTLD_GLOBAL", "0", line).replace("RTLD_GLOBAL", "RTLD_LOCAL")
    return changed if changed != line else None


def restore(process: ProcessView, setting: str, undo: RunAroundImport) -> list[FixAction]:
    """Advise the code with which an experiment restores a setting after an import."""
    earlier = imports_before(process, undo.module)
    if earlier is None:
        return []
    return [
        RestoreSetting(undo.module, setting, undo.snippet, earlier=earlier, order=process.order)
    ]


def export(process: ProcessView, goal: str, variable: str, value: str) -> FixAction:
    """Advise setting an environment variable before Python starts."""
    return ExportVariable(goal, variable, value, process.system, order=process.order)


def preload(process: ProcessView, goal: str, *libraries: str) -> FixAction:
    """Advise loading libraries at start-up."""
    return Preload(goal, libraries, order=process.order)


def pin(dists: Iterable[Dist], goal: str) -> list[FixAction]:
    """Advise other releases of the distributions. Only those of an index have releases."""
    names = [dist.name for dist in dists if dist.is_on_indexes and dist.kind == "distribution"]
    if not names:
        return []
    return [PinAnotherRelease(tuple(dict.fromkeys(names)), goal)]


def reinstall(dist: Dist) -> Reinstall:
    """Advise installing the same release again, from the place that it came from."""
    # The origin of a download is only the path of its URL.
    is_local = bool(dist.origin) and os.path.exists(dist.origin)
    return Reinstall(
        dist.name,
        dist.version,
        origin=dist.origin if is_local else "",
        is_on_indexes=dist.is_on_indexes and not dist.origin,
    )


def rebuild(dist: Dist, change: str, lines: Sequence[str] = ()) -> FixAction:
    """Advise a distribution's publisher to make a change in a new release."""
    return Rebuild(dist.name, change, tuple(lines))


def stop_bundling(dist: Dist, library: str) -> FixAction:
    """Advise the publisher to use a shared copy of a library."""
    return rebuild(dist, f"stop bundling {library}: link against a copy that all packages share")


def hide_symbols(file: BinaryFile, library: str | None, patch: Experiment | None) -> FixAction:
    """Advise the publisher to stop exporting a statically linked library."""
    return HideSymbols(
        distribution=file.owner_name or "",
        file_name=file.name,
        library=library,
        is_template_code=library == TEMPLATES,
        patch=patch,
    )


def rename_library(catalog: Catalog, file: BinaryFile, soname: str) -> FixAction:
    """Advise a unique soname. The commands run in the root of the unpacked wheel."""
    assert file.owner is not None
    if is_hashed(soname):
        advice = f"give {soname} a unique name, because its hash does not cover its dependencies"
        return rebuild(file.owner, advice)

    if is_hashed(file.name):
        private = file.name
    else:
        private = soname.replace(".so", f"-{file.owner.name}.so", 1)
    commands = [command("patchelf", "--set-soname", private, path(file))]
    if private != file.name:
        commands.append(command("mv", path(file), path(file).removesuffix(file.name) + private))
    for name in dict.fromkeys([soname, file.name]):
        users = [path(user) for user in catalog.files(file.owner) if name in user.native.needed]
        if len(users) > _MOST_FILES:
            rename = command("patchelf", "--replace-needed", name, private)
            commands.append(f"find . -type f -name '*.so*' -exec {rename} {{}} ';'")
        elif users and name != private:
            commands.append(command("patchelf", "--replace-needed", name, private, *users))
    advice = f"let auditwheel vendor {soname}, or rename it in the unpacked wheel"
    return rebuild(file.owner, advice, commands)


def command(*words: str) -> str:
    """Return a shell command in which each argument stays one word."""
    return " ".join(shell_word(word) for word in words)


def path(file: BinaryFile) -> str:
    """Return a file's path in the unpacked wheel, in a form that does not look like an option."""
    if file.label.startswith(("-", "@")):
        return f"./{file.label}"
    return file.label
