"""Compile wheels and environments of any size, for the benchmarks of scale."""

from __future__ import annotations

import subprocess
import venv
import zipfile
from os import uname
from pathlib import Path

#: As in a real wheel, an extension needs a few libraries that need a few more.
GROUP = 5


def pair(folder: Path, libraries: int, symbols: int) -> list[Path]:
    """Build two wheels with the same symbols, of which the first loads its libraries globally.

    Each has so many libraries, and each library exports and refers to so many symbols.
    """
    folder.mkdir()
    template = _template(folder, symbols)
    return [
        _wheel(folder, name, mode, libraries, template)
        for name, mode in (("one", "RTLD_GLOBAL"), ("two", "RTLD_LOCAL"))
    ]


def crowd(folder: Path, count: int) -> Path:
    """Build an environment whose distributions all export one name, every tenth globally."""
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/*/site-packages"))
    source = "int calls; int shared(void) { return ++calls; } int use(void) { return shared(); }"
    cc = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "own.so"]
    subprocess.run(cc, input=source, text=True, check=True)
    for number in range(count):
        name = f"p{number}"
        mode = "RTLD_GLOBAL" if number % 10 == 0 else "RTLD_LOCAL"
        files = {
            f"{name}/own.so": (folder / "own.so").read_bytes(),
            f"{name}/__init__.py": f"from ctypes import *\nCDLL('own.so', {mode})\n".encode(),
            f"{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n".encode(),
        }
        for file, data in files.items():
            (site / file).parent.mkdir(exist_ok=True)
            (site / file).write_bytes(data)
    return folder


def _template(folder: Path, symbols: int) -> bytes:
    """Build one library whose names hold placeholders. Its hash table is never searched."""
    names = [f"sMINE_{number}" for number in range(symbols)]
    lines = (f".globl {name}\n{name}: .dc.a {name}\n" for name in names)
    (folder / "source.s").write_text(".data\n" + "".join(lines))
    cc = ["cc", "-shared", "-nostdlib", "-s", "-Wl,-z,noexecstack,--no-as-needed,-rpath,$ORIGIN"]
    need = ["-xc", "/dev/null", "-Wl,-soname,libWHO_NEXT.so", "-o", "need.so"]
    subprocess.run([*cc, *need], cwd=folder, check=True)
    own = ["source.s", "need.so", "-Wl,-soname,libWHO_MINE.so", "-o", "own.so"]
    subprocess.run([*cc, *own], cwd=folder, check=True)
    return (folder / "own.so").read_bytes()


def _wheel(folder: Path, name: str, mode: str, libraries: int, template: bytes) -> Path:
    path = folder / f"{name}-1-py3-none-linux_{uname().machine}.whl"
    opens = (f"CDLL('lib{name}_{n:04}.so', {mode})\n" for n in range(0, libraries, GROUP))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}/__init__.py", "from ctypes import *\n" + "".join(opens))
        for number in range(libraries):
            # The last library of a group needs only itself.
            is_last = (number + 1) % GROUP == 0 or number + 1 == libraries
            following = number if is_last else number + 1
            data = template.replace(b"libWHO", b"lib" + name.encode())
            data = data.replace(b"MINE", b"%04d" % number).replace(b"NEXT", b"%04d" % following)
            wheel.writestr(f"{name}/lib{name}_{number:04}.so", data)
    return path
