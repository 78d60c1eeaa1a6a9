"""Build two tiny wheels that split a library between them: ``build.py FOLDER``.

Each vendors one release of libtally under a hashed name, as auditwheel would. The one with the old
release opens it with RTLD_GLOBAL.
"""

from __future__ import annotations

import base64
import hashlib
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
SOURCE = """\
import ctypes
import os

_library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib{name}.so"), ctypes.{mode})
add = _library.add
add.argtypes, add.restype = [ctypes.c_long, ctypes.c_long], ctypes.c_long
"""


def compile_library(output: Path, source: str, release: int, *flags: str | Path) -> bytes:
    options = ["-shared", "-fPIC", f"-DRELEASE={release}", f"-Wl,-soname,{output.name}"]
    subprocess.run(["cc", *options, "-o", output, HERE / source, *flags], check=True, timeout=120)
    return output.read_bytes()


def build(folder: Path, name: str, release: int, mode: str) -> None:
    vendored = folder / f"libtally-{release:08x}.so.{release}"
    own, search = folder / f"lib{name}.so", f"-Wl,-rpath,$ORIGIN/../{name}.libs"
    tag = "py3-none-" + sysconfig.get_platform().replace("-", "_")
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}.libs/{vendored.name}": compile_library(vendored, "tally.c", release),
        f"{name}/{own.name}": compile_library(own, "user.c", release, vendored, search),
        f"{name}/__init__.py": SOURCE.format(name=name, mode=mode).encode(),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n".encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    record = ""
    with zipfile.ZipFile(folder / f"{name}-1.0-{tag}.whl", "w") as wheel:
        for path, data in files.items():
            wheel.writestr(path, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(data)}\n"
        wheel.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")


if __name__ == "__main__":
    build(Path(sys.argv[1]), "tally_old", 1, "RTLD_GLOBAL")
    build(Path(sys.argv[1]), "tally_new", 2, "RTLD_LOCAL")
