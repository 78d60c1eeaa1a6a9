"""Write the table that names the Debian package of each library.

    python tools/debian_packages.py [MIRROR]

MIRROR is the address of a Debian archive, or a folder with a copy of one. Without it, the
archive that this machine's apt uses is taken. The script downloads about 45 MB.
"""

from __future__ import annotations

import argparse
import gzip
import lzma
import re
import subprocess
import sys
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from wheelguard.system import debian_table

#: The loader searches these folders.
LOADER_FOLDERS = ("lib", "usr/lib", "lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")
#: update-alternatives links the libraries of these folders into a folder that the loader
#: searches. Contents does not list such links. The first folder that has a library wins.
ALTERNATIVE_FOLDERS = tuple(
    f"usr/lib/x86_64-linux-gnu/{name}"
    for name in ("blas", "lapack", "openblas-pthread", "blis-pthread", "openmpi/lib")
)
UNWANTED_ENDINGS = ("-dbg", "-dbgsym", "-cross")
HEADER = """\
# The Debian package of each library. Do not edit: tools/debian_packages.py writes this file
# from the files Contents-amd64 and Packages of the component main of {releases}.
#
# A line has a library's name up to ".so", and then VERSION=PACKAGE for each version after ".so".
# The name that ends in ".so" has no VERSION. Where the releases differ, PACKAGE has an entry for
# each release, with commas between them. An empty entry says that the release lacks the file.
"""

_LIBRARY = re.compile(r"(?P<stem>lib[\w.+-]+?)\.so(?:\.(?P<version>\d[\w.+-]*))?", re.ASCII)
_TIMEOUT_SECONDS = 120

#: A library's name up to ``.so``, and its version.
Library = tuple[str, str]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mirror", nargs="?", help="a Debian archive (default: the one of apt)")
    parser.add_argument("--output", type=Path, default=debian_table.FILE)
    arguments = parser.parse_args()

    mirror = arguments.mirror or configured_mirror()
    releases = []
    for codename in debian_table.RELEASES.values():
        folder = f"{mirror.rstrip('/')}/dists/{codename}/main"
        contents = gzip.decompress(read(f"{folder}/Contents-amd64.gz"))
        index = lzma.decompress(read(f"{folder}/binary-amd64/Packages.xz"))
        users = count_users(index.decode(errors="replace").splitlines())
        releases.append(choose_packages(contents.decode(errors="replace").splitlines(), users))

    names = [f"Debian {number} ({name})" for number, name in debian_table.RELEASES.items()]
    header = HEADER.format(releases=" and\n# ".join(names))
    arguments.output.write_text(header + "".join(table_lines(releases)), "ascii", newline="\n")


def configured_mirror() -> str:
    """Return the Debian archive that apt uses."""
    command = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    try:
        mirrors = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except OSError:
        mirrors = ""
    if not mirrors:
        sys.exit("apt knows no Debian archive. Run apt-get update, or name a mirror.")
    return mirrors.split()[0]


def read(address: str) -> bytes:
    """Return the contents of a file of the archive."""
    try:
        if "://" not in address:
            return Path(address).read_bytes()
        with urllib.request.urlopen(address, timeout=_TIMEOUT_SECONDS) as response:
            return response.read()
    except OSError as error:
        sys.exit(f"cannot read {address}: {error}")


def count_users(index: Iterable[str]) -> Counter[str]:
    """Count the packages that depend on each package. Of ``a | b``, only ``a`` counts."""
    users: Counter[str] = Counter()
    for line in index:
        field, _, value = line.partition(": ")
        if field in ("Depends", "Pre-Depends"):
            users.update(dependency.split()[0] for dependency in value.split(","))
    return users


def choose_packages(contents: Iterable[str], users: Counter[str]) -> dict[Library, str]:
    """Choose one package for each library. Among several, that is the one most depended on."""
    candidates = defaultdict(list)
    for library, folder, package in libraries_in(contents):
        if folder in LOADER_FOLDERS:
            place = -1
        elif folder in ALTERNATIVE_FOLDERS:
            place = ALTERNATIVE_FOLDERS.index(folder)
        else:
            continue
        candidates[library].append((place, -users[package], len(package), package))

    chosen = {library: min(ranked)[-1] for library, ranked in candidates.items()}
    versions = defaultdict(list)
    for stem, version in chosen:
        versions[stem].append(version)
    return {
        (stem, version): package
        for (stem, version), package in chosen.items()
        if not is_only_a_file_name(version, package, versions[stem])
    }


def libraries_in(contents: Iterable[str]) -> Iterator[tuple[Library, str, str]]:
    """Yield each library of a Contents file, with its folder and its package."""
    for line in contents:
        if ".so" not in line:
            continue
        path, owners = line.rsplit(maxsplit=1)
        folder, _, name = path.rpartition("/")
        match = _LIBRARY.fullmatch(name)
        if match is None:
            continue
        for owner in owners.split(","):
            section, _, package = owner.rpartition("/")
            if section != "debug" and not package.endswith(UNWANTED_ENDINGS):
                yield (match["stem"], match["version"] or ""), folder, package


def is_only_a_file_name(version: str, package: str, all_versions: Sequence[str]) -> bool:
    """Tell whether a name such as libGL.so.1.7.0 is only the file behind a shorter soname."""
    parts = version.split(".")
    # libpython3.11.so.1.0 is a soname, and so is a version that the package's name has.
    if parts[1:] == ["0"] or version in package:
        return False
    if len(parts) == 2:
        return parts[0] in all_versions
    return any(other and other.count(".") < version.count(".") for other in all_versions)


def table_lines(releases: Sequence[Mapping[Library, str]]) -> Iterator[str]:
    """Yield a line for each library, in which the releases share what is equal."""
    entries = defaultdict(list)
    for stem, version in sorted(set().union(*releases)):
        packages = [release.get((stem, version), "") for release in releases]
        if len(set(packages)) == 1:
            packages = packages[:1]
        entries[stem].append(f"{version}={','.join(packages)}")
    for stem, versions in entries.items():
        yield f"{stem} {' '.join(versions)}\n"


if __name__ == "__main__":
    main()
