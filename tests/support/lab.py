"""Compile tiny libraries, pack them as wheels, and install them into real environments."""

import base64
import hashlib
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import venv
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support import child_coverage

TAG = "py3-none-" + sysconfig.get_platform().replace("-", "_")
needs_cxx = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")

# An extension module that needs no Python headers.
EXTENSION = """
extern void *PyModule_Create2(void *, int);
static void *definition[13] = {(void *)1000, 0, 0, 0, 0, "NAME", 0, (void *)-1};
void *PyInit_NAME(void) { return PyModule_Create2(definition, 3); }
"""


def opens(library, mode="RTLD_LOCAL", then=""):
    """The source of a package that opens one of its files with ctypes, on line 2."""
    return (
        "import ctypes, os\n"
        f"lib = ctypes.CDLL(os.path.join(os.path.dirname(__file__), {library!r}), ctypes.{mode})\n"
        + textwrap.dedent(then)
    )


@dataclass
class Package:
    name: str
    files: dict
    version: str = "1.0"
    requires: list = field(default_factory=list)
    #: Further lines for RECORD, and files to leave out of it.
    lies: list = field(default_factory=list)
    omits: list = field(default_factory=list)

    def members(self):
        info = f"{self.name.replace('-', '_')}-{self.version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {self.version}\n"
        metadata += "".join(f"Requires-Dist: {line}\n" for line in self.requires)
        members = {
            f"{info}/METADATA": metadata,
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {TAG}\n",
            **{name.replace("INFO/", f"{info}/"): data for name, data in self.files.items()},
        }
        members = {name: _as_bytes(data) for name, data in members.items()}
        lines = [record_line(*each) for each in members.items() if each[0] not in self.omits]
        record = "\n".join([*lines, *self.lies, f"{info}/RECORD,,", ""])
        return {**members, f"{info}/RECORD": record.encode()}


def record_line(name, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}"


def _as_bytes(data):
    if isinstance(data, Path):
        return data.read_bytes()
    return textwrap.dedent(data).encode() if isinstance(data, str) else data


def module(name, source):
    """A pure-Python package."""
    return Package(name, {f"{name}/__init__.py": source})


def site_packages(environment):
    return next(Path(environment).glob("lib/python*/site-packages"))


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self._count = 0

    def _fresh(self, kind):
        self._count += 1
        folder = self.folder / f"{kind}{self._count}"
        folder.mkdir(parents=True)
        return folder

    def file(self, name, text):
        path = self._fresh("file") / name
        path.write_bytes(_as_bytes(text))
        return path

    def compile(self, name, source, *flags, compiler="cc"):
        """A shared object whose soname is its name, or a static archive."""
        source_file = self.file("source.cc" if compiler == "c++" else "source.c", source)
        output = source_file.with_name(name)
        if name.endswith(".a"):
            piece = output.with_suffix(".o")
            subprocess.run([compiler, "-c", "-fPIC", "-o", piece, source_file, *flags], check=True)
            subprocess.run(["ar", "rcs", output, piece], check=True)
        else:
            options = ["-shared", "-fPIC", f"-Wl,-soname,{name}", "-Wl,--no-as-needed"]
            subprocess.run([compiler, *options, "-o", output, source_file, *flags], check=True)
        return output

    def native(self, name, source, *linked, mode="RTLD_LOCAL", then="", flags=(), compiler="cc"):
        """A package with lib<name>.so. Shared objects that it is linked with are vendored."""
        vendored = {f"{name}.libs/{each.name}": each for each in linked if ".so" in each.name}
        search = [f"-Wl,-rpath,$ORIGIN/../{name}.libs", "-Wl,--disable-new-dtags"]
        own = self.compile(f"lib{name}.so", source, *linked, *search, *flags, compiler=compiler)
        files = {f"{name}/__init__.py": opens(own.name, mode, then), f"{name}/{own.name}": own}
        return Package(name, {**files, **vendored})

    def wheel(self, package, tag=TAG):
        name = f"{package.name.replace('-', '_')}-{package.version}-{tag}.whl"
        path = self._fresh("wheel") / name
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
            for member, data in package.members().items():
                wheel.writestr(member, data)
        return path

    def environment(self, *packages, python=sys.executable, name="env"):
        """A virtual environment. Unpacking keeps each RECORD as it is, as pip does."""
        folder = self._fresh("environment") / name
        if python == sys.executable:
            venv.create(folder, symlinks=True)
        else:
            subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
        if line := child_coverage.pth_line():
            (site_packages(folder) / "child_coverage.pth").write_text(line)
        for package in packages:
            for member, data in package.members().items():
                path = site_packages(folder) / member
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        return folder
