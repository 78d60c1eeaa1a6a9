"""Advice that more than one rule gives."""

from __future__ import annotations

import keyword
import re
import shlex
from collections.abc import Iterator, Sequence

from wheelguard.inventory.catalog import Native
from wheelguard.loader.record import GlobalLoad
from wheelguard.model import Apply, Fix, Location
from wheelguard.prose import listing
from wheelguard.rules.scene import Scene
from wheelguard.sources.distribution import Dist

#: For each route, the function that takes the flags, and a stand-in that drops RTLD_GLOBAL.
_STAND_INS = {
    "ctypes": ("ctypes", "_dlopen", "lambda name, mode: real(name, mode & ~os.RTLD_GLOBAL)"),
    "import": ("sys", "setdlopenflags", "lambda flags: real(flags & ~os.RTLD_GLOBAL)"),
    "cffi": (
        "_cffi_backend",
        "load_library",
        "lambda name, flags: real(name, flags & ~os.RTLD_GLOBAL)",
    ),
}


def load_locally(scene: Scene, load: GlobalLoad) -> Iterator[Fix]:
    """Keep a load out of the global scope: from outside for a user, at the line for a publisher."""
    route, target = load.cause.route, load.cause.target
    if route and target in scene.targets and target and not keyword.iskeyword(target):
        module, function, stand_in = _STAND_INS[route]
        prelude = (
            f"import {', '.join(sorted([module, 'os']))}\n"
            f"real = {module}.{function}\n"
            f"{module}.{function} = {stand_in}\n"
            f"import {target}\n"
            f"{module}.{function} = real\n"
        )
        order = tuple(scene.targets)
        # Whatever came before the target still does.
        earlier = "".join(f"import {name}\n" for name in order[: order.index(target)])
        text = f"import {target} with RTLD_GLOBAL turned off:\n{prelude}".rstrip()
        yield Fix("load-local", "user", text, apply=Apply(order, prelude=earlier + prelude))
    if opener := scene.opener(load):
        where = f" ({load.cause.location})" if load.cause.location else ""
        text = f"open {(load.root or 'the library').rpartition('/')[2]} with RTLD_LOCAL{where}"
        if line := _changed_line(scene, opener, load.cause.location):
            text += f":\n{line}"
        yield Fix("load-local", "publisher", text, distribution=opener.name)


def _changed_line(scene: Scene, dist: Dist, location: Location | None) -> str | None:
    if location is None:
        return None
    site = scene.catalog.site
    try:
        lines = site.read_text(site.path(dist, location.file)).splitlines()
    except OSError:
        return None
    line = b"".join(lines[location.line - 1 : location.line]).decode(errors="replace").strip()
    # A bare RTLD_GLOBAL was imported by name, and RTLD_LOCAL may not have been.
    changed = re.sub(r"(?<!\.)RTLD_GLOBAL", "0", line).replace("RTLD_GLOBAL", "RTLD_LOCAL")
    return changed if changed != line else None


def command(*words: str) -> str:
    """A line for the shell, in which no name from a wheel can be more than one word."""
    return shlex.join(words)


def export(variable: str, value: str) -> str:
    """The shell's line that sets a variable."""
    return f"export {variable}={shlex.quote(value)}"


def pin(dists: Sequence[Dist], which: str) -> Fix:
    """Other releases."""
    names = " or ".join(dict.fromkeys(dist.name for dist in dists))
    return Fix("pin", "user", f"pin {names} to releases {which}")


def rename_library(file: Native, soname: str, is_hashed: bool) -> Fix:
    """A soname that nobody else has."""
    assert file.owner is not None
    if is_hashed:
        text = f"give {soname} a name of your own: its hash does not cover its dependencies"
    else:
        private = soname.replace(".so", f"-{file.owner.name}.so", 1)
        text = "\n".join(
            [
                f"let auditwheel vendor {soname}, or rename it here and in its users:",
                command("patchelf", "--set-soname", private, file.name),
                command("mv", file.name, private),
                command("patchelf", "--replace-needed", soname, private, "YOUR_LIBRARY.so"),
            ]
        )
    return Fix("rebuild", "publisher", text, distribution=file.owner.name)


def hide_symbols(file: Native, library: str | None) -> Fix:
    """Stop exporting what was linked statically."""
    text = f"hide {library or 'these symbols'}: link {file.name} with -Wl,--exclude-libs,ALL"
    return Fix("rebuild", "publisher", text, distribution=file.owner.name if file.owner else None)


def update(dist: Dist, libraries: Sequence[str]) -> Fix:
    """Copies of one version have the same symbols, so none is left behind."""
    text = f"rebuild on a current {listing(libraries)}"
    return Fix("rebuild", "publisher", text, distribution=dist.name)


def stop_bundling(dist: Dist, library: str) -> Fix:
    """One copy cannot collide with itself."""
    text = f"stop bundling {library}: link against a shared copy that everyone uses"
    return Fix("rebuild", "publisher", text, distribution=dist.name)
