"""Runs in the interpreter under test (3.7 or later) and describes it, importing no package.

Usage: ``query.py ANSWER_FILE [TOP_LEVEL_NAME | /FOLDER ...]``, with ``-S`` to run no package's code
at all. The folders are searched after the interpreter's own path.

Most imports are inside the functions. They must come after the mapped files have been read, and
after this file's folder has left the import path.
"""

import os
import sys


def system_name() -> str:
    """Return the name and release of Windows or macOS, where the system includes the C library."""
    import platform

    if sys.platform == "win32":
        version = sys.getwindowsversion()
        return f"Windows {version.major}.{version.minor}"
    if sys.platform == "darwin":
        release, _, _ = platform.mac_ver()
        return f"macOS {release}"
    return ""


def _libc() -> str:
    try:
        name = system_name() or os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):  # only glibc knows that setting
        name = None
    return name or "musl"


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def _mapped_files() -> "list[str]":
    if sys.platform != "linux" or not os.path.isdir("/proc/self"):
        return []
    files = set()
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        for line in maps:
            if "/" in line:
                files.add(line[line.index("/") :].rstrip("\n"))
    return sorted(files)


def _remove_own_folder_from_path() -> None:
    # Python puts a script's folder first, and this folder has a site.py of its own.
    own_folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != own_folder]


def _add_site_folders() -> None:
    """Set up the path as ``site`` does, but run no code of ``.pth`` files or ``sitecustomize``."""
    import site

    def do_nothing(*_arguments: object) -> None:
        pass

    # site runs a .pth file's code with exec(), and a global of that name hides the built-in.
    for name in ("exec", "execsitecustomize", "execusercustomize"):
        setattr(site, name, do_nothing)
    site.main()


def _site_folders() -> "list[str]":
    """Return the folders whose ``.pth`` files Python reads at its start."""
    import site

    # The site.py of virtualenv before release 20 lacks these functions.
    if not hasattr(site, "getsitepackages"):
        return [entry for entry in sys.path if entry.endswith("site-packages")]
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.insert(0, site.getusersitepackages())
    return folders


def _locate(names: "list[str]") -> "dict[str, list[str]]":
    """Return the file or the folders of each top-level module that exists."""
    import importlib.util

    located = {}
    for name in names:
        try:
            spec = importlib.util.find_spec(name)
        except Exception:  # an editable install's hook can fail in any way
            continue
        if spec is None:
            continue
        if spec.submodule_search_locations:
            located[name] = [_slashed(str(folder)) for folder in spec.submodule_search_locations]
        elif spec.has_location:
            located[name] = [_slashed(str(spec.origin))]
        else:
            located[name] = []
    return located


def main() -> None:
    mapped = _mapped_files()
    _remove_own_folder_from_path()
    if sys.flags.no_site:
        _add_site_folders()

    import importlib.machinery
    import json
    import platform

    answer_file, *arguments = sys.argv[1:]
    known_folders = [_slashed(entry) for entry in sys.path]
    names = []
    for argument in arguments:
        if not os.path.isabs(argument):
            names.append(argument)
        elif argument not in known_folders:
            sys.path.append(argument)
    located = _locate(names)

    answer = {
        "executable": _slashed(sys.executable),
        "version": platform.python_version(),
        "libc": _libc(),
        "machine": platform.machine(),
        "stdlib": _slashed(os.path.dirname(os.__file__)),
        "path": [_slashed(entry) for entry in sys.path],
        "site_folders": [_slashed(folder) for folder in _site_folders()],
        "suffixes": importlib.machinery.EXTENSION_SUFFIXES,
        "mapped": mapped,
        "located": located,
    }
    with open(answer_file, "w") as file:
        json.dump(answer, file)


if __name__ == "__main__":
    main()
