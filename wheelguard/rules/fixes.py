"""The fixes that more than one rule offers."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.signature import is_hashed
from wheelguard.loader.bindings import GlobalLoad
from wheelguard.model import Apply, Fix, FixKind, Hook, Location
from wheelguard.rules import fix_snippets
from wheelguard.rules.names import TEMPLATES
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.escapes import shell_word

_MOST_FILES = 3


def bind_deeply(process: ProcessView, path: str) -> Iterator[Fix]:
    """Advise RTLD_DEEPBIND, so that an object searches its dependencies before the global scope."""
    cause = process.bindings.objects[process.bindings.objects[path].root].cause
    if cause.route and cause.target:
        snippet = "set-flags" if cause.route == "import" else cause.route
        before, after = fix_snippets.around(snippet, change="| os.RTLD_DEEPBIND")
        advice = f"import {cause.target} with RTLD_DEEPBIND"
        yield from around_import(process, cause.target, "deepbind", advice, before, after)


def load_locally(process: ProcessView, load: GlobalLoad) -> Iterator[Fix]:
    """Advise RTLD_LOCAL: a wrapper for the user, and the changed line for the publisher."""
    route, target = load.cause.route, load.cause.target
    if route and target:
        advice = f"import {target} with RTLD_GLOBAL turned off"
        lines = fix_snippets.around(route, change="& ~os.RTLD_GLOBAL")
        for fix in around_import(process, target, "load-local", advice, *lines):
            yield _for_every_call(fix, route, process, load.cause.location)
    if opener := process.opener(load):
        where = f" ({load.cause.location})" if load.cause.location else ""
        name = (load.root or "the library").rpartition("/")[2]
        advice = f"use RTLD_LOCAL in every call that opens {name}{where}"
        code = _changed_line(process, opener, load.cause.location)
        yield Fix.of("load-local", advice, code, publisher=opener.name)


def _for_every_call(fix: Fix, route: str, process: ProcessView, location: Location | None) -> Fix:
    """Have a guard act on each call of the package that opens the file, whoever has imported it."""
    author = process.author(location) if process.is_observed else None
    if not (fix.apply and location and author and location.file in author.package_of):
        return fix
    packages = sorted({author.package_of[location.file], *author.modules})
    source = f"load_locally({', '.join(map(ascii, [route, *packages]))})"
    hooks = tuple(Hook(each, source) for each in packages)
    return dataclasses.replace(fix, apply=dataclasses.replace(fix.apply, hooks=hooks))


def around_import(
    process: ProcessView, target: str, kind: FixKind, advice: str, before: str, after: str
) -> Iterator[Fix]:
    """Advise code around a module's import, if an ``import`` statement can name the module."""
    order, importer = tuple(process.targets), process.importers.get(target)
    if (target in order or importer) and (lines := fix_snippets.imports([target], before, after)):
        code = f"{before}\nimport {target}\n{after}"
        # The earlier targets stay before it, except the one whose import leads to it.
        earlier = fix_snippets.importing([*takewhile(lambda n: n not in (target, importer), order)])
        apply = Apply(order, prelude=f"{earlier}{code}\n", hooks=(Hook(target, before, after),))
        yield Fix.of(kind, advice, lines, apply=apply)


def setting(process: ProcessView, advice: str, variable: str, value: str) -> Fix:
    """Advise setting an environment variable before Python starts."""
    kind: FixKind = "preload" if variable == "LD_PRELOAD" else "environment"
    apply = Apply(tuple(process.targets), {variable: value})
    line = f"export {variable}={shell_word(value)}"
    if process.system == "windows":
        line = f'$env:{variable} = "{value}"  # in cmd: set {variable}={value}'
    return Fix.of(kind, advice, [line], apply=apply)


def _changed_line(process: ProcessView, dist: Dist, location: Location | None) -> list[str]:
    if location is None:
        return []
    site = process.catalog.site
    try:
        lines = site.read_text(site.path(dist, location.file)).splitlines()
    except OSError:
        return []
    line = b"".join(lines[location.line - 1 : location.line]).decode(errors="replace").strip()
    # A bare RTLD_GLOBAL was imported by name, and RTLD_LOCAL may not have been.
    changed = re.sub(r"(?<!\.)RTLD_GLOBAL", "0", line).replace("RTLD_GLOBAL", "RTLD_LOCAL")
    return [changed] if changed != line else []


def command(*words: str) -> str:
    """Return a shell command in which each argument stays one word."""
    return " ".join(map(shell_word, words))


def path(file: BinaryFile) -> str:
    """Return a file's path in the unpacked wheel, in a form that does not look like an option."""
    return f"./{file.label}" if file.label.startswith(("-", "@")) else file.label


def pin(dists: Iterable[Dist], goal: str) -> Iterator[Fix]:
    """Advise other releases of the distributions. Only those of an index have releases."""
    if names := {d.name: None for d in dists if d.is_on_indexes and d.kind == "distribution"}:
        yield Fix.of("pin", f"pin {' or '.join(names)} to another release, so that {goal}")


def rename_library(catalog: Catalog, file: BinaryFile, soname: str) -> Fix:
    """Advise a unique soname. The commands run in the root of the unpacked wheel."""
    assert file.owner is not None
    if is_hashed(soname):
        advice = f"give {soname} a unique name, because its hash does not cover its dependencies"
        return rebuild(file.owner, advice)
    private = (
        file.name if is_hashed(file.name) else soname.replace(".so", f"-{file.owner.name}.so", 1)
    )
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


def rebuild(dist: Dist, advice: str, code: Sequence[str] = ()) -> Fix:
    """Advise a distribution's publisher to make a change in a new release."""
    return Fix.of("rebuild", advice, code, publisher=dist.name)


def hide_symbols(file: BinaryFile, library: str | None) -> Fix:
    """Advise the publisher to stop exporting a statically linked library."""
    advice = f"hide {library or 'these symbols'}: link {file.name} with -Wl,--exclude-libs,ALL"
    if library == TEMPLATES:  # it is compiled into the file's own objects, and is in no archive
        advice = f"hide the {library}: link {file.name} with a version script that ends in local: *"
    return Fix.of("rebuild", advice, publisher=file.owner_name or "")


def stop_bundling(dist: Dist, library: str) -> Fix:
    """Advise the publisher to use a shared copy of a library."""
    return rebuild(dist, f"stop bundling {library}: link against a copy that all packages share")
