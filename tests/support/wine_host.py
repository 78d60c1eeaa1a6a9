"""A Windows Python under Wine, with this checkout of wheelguard. `nox -s wine` uses it."""

import contextlib
import json
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.foreign_lab import MINGW, ForeignLab
from tests.support.manual import ROOT
from tests.support.results import VALIDATOR, Checked, Result

CHECKOUT = ROOT
PYTHON = "3.11"
#: Wine's own C++ runtime would hide a conflict over Microsoft's.
RUNTIME = ["msvcp140", "msvcp140_1", "msvcp140_2", "msvcp140_atomic_wait", "vcomp140", "concrt140"]
OVERRIDES = f"mscoree,mshtml,winedbg.exe=;{','.join(RUNTIME)},vcruntime140,vcruntime140_1=n"
#: uv needs this one function of Windows 10, and Wine 8 lacks its DLL.
RANDOM_BYTES = """
int SystemFunction036(void *, unsigned);
int ProcessPrng(void *data, unsigned long long size) { return SystemFunction036(data, size) & 1; }
"""


def windows_path(path):
    return f"Z:{path}".replace("/", "\\")


def install(site, *requirements):
    target = ["--python-platform=x86_64-pc-windows-msvc", f"--python-version={PYTHON}"]
    variables = {k: v for k, v in os.environ.items() if k not in ("UV_OFFLINE", "UV_CACHE_DIR")}
    command = [find_uv_bin(), "pip", "install", "-q", f"--target={site}", *target, *requirements]
    subprocess.run(command, env=variables, check=True)


class WineHost:
    def __init__(self, folder):
        self.folder, self.prefix = folder, folder / "python"
        self.python = self.prefix / "python.exe"
        self.variables = {
            "WINEPREFIX": str(folder / "wine"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": OVERRIDES,
            "LC_ALL": "C.UTF-8",  # for the names of files
        }

    def set_up(self):
        """Make Wine's prefix and a Python, unless they are there. Install the dependencies."""
        site, system = (
            self.prefix / "Lib/site-packages",
            self.folder / "wine/drive_c/windows/system32",
        )
        if not (self.folder / "complete").exists():
            shutil.rmtree(self.prefix, ignore_errors=True)
            conda = ["micromamba", "create", "-qy", "--platform=win-64", "--channel=conda-forge"]
            variables = {**os.environ, "CONDA_OVERRIDE_WIN": "10"}
            subprocess.run(
                [*conda, "-p", self.prefix, f"python={PYTHON}"], env=variables, check=True
            )
            assert self.run("winecfg", "-v", "win10").status == 0
            for name in RUNTIME:  # the Redistributable installs these for the whole system
                (self.prefix / f"{name}.dll").replace(system / f"{name}.dll")
            with tempfile.TemporaryDirectory() as scratch:
                lab = ForeignLab(Path(scratch))
                if not (system / "bcryptprimitives.dll").exists():
                    shutil.copy(lab.dll("bcryptprimitives.dll", RANDOM_BYTES, "-ladvapi32"), system)
            (self.folder / "complete").touch()
        # NumPy 2 needs functions of the C library that Wine 8 lacks.
        install(site, "-r", CHECKOUT / "pyproject.toml", "numpy<2", "pytest")
        shutil.copy(site / "bin/uv.exe", self.prefix / "Scripts")
        (site / "checkout.pth").write_text(windows_path(CHECKOUT))

    def run(self, *command, seconds=600):
        """Run a program. Wine takes no file as its output, and its services keep a pipe open."""
        words = [windows_path(each) if isinstance(each, Path) else each for each in command]
        variables = {**os.environ, **self.variables}
        for name in ("WHEELGUARD_CACHE_DIR", "UV_CACHE_DIR"):
            variables[name] = windows_path(variables.get(name, self.folder / name))
        pipe = subprocess.PIPE
        with subprocess.Popen(
            ["wine", *words], env=variables, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
        ) as process:
            for _ in range(seconds * 2):
                try:
                    output = process.communicate(timeout=0.5)
                    break
                except subprocess.TimeoutExpired as partial:
                    output = partial.stdout or b"", partial.stderr or b""
                    if process.returncode is not None:
                        break
                    process.poll()  # if it has ended, one more round reads the rest
            process.kill()
        texts = (each.decode("utf-8", "replace").replace("\r\n", "\n") for each in output)
        return Result(process.returncode, *texts)

    def wheelguard(self, *arguments):
        result = self.run(self.python, "-m", "wheelguard", *arguments)
        assert "Traceback" not in result.err, result.err
        return result

    def reported(self, *arguments):
        result = self.wheelguard(*arguments, "--format=json")
        assert result.out, result.err
        VALIDATOR.validate(report := json.loads(result.out))
        return Checked(result.status, report)

    def environment(self, folder, *packages):
        """Make a virtual environment as `python -m venv` does, and unpack some packages there."""
        (folder / "Scripts").mkdir(parents=True)
        shutil.copy(self.prefix / "Lib/venv/scripts/nt/python.exe", folder / "Scripts")
        home = f"home = {windows_path(self.prefix)}\ninclude-system-site-packages = false\n"
        (folder / "pyvenv.cfg").write_text(home)
        (site := folder / "Lib/site-packages").mkdir(parents=True)
        for member, data in (each for package in packages for each in package.members().items()):
            (site / member).parent.mkdir(parents=True, exist_ok=True)
            (site / member).write_bytes(data)
        return folder

    @contextlib.contextmanager
    def serving(self):
        """Keep the server of this prefix up, so that its services start only once."""
        variables = {**os.environ, **self.variables}
        (self.folder / "wine").mkdir(parents=True, exist_ok=True)
        subprocess.run(["wineserver", "--persistent=60"], env=variables, check=False)
        try:
            yield
        finally:
            subprocess.run(["wineserver", "--kill"], env=variables, check=False)


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip(f"Wine runs x86-64 programs, and this machine is {platform.machine()}")
    for program in ("wine", "wineserver", "micromamba", f"{MINGW}gcc"):
        if not shutil.which(program):
            pytest.skip(f"needs the program {program}")
    host = WineHost(Path(os.environ.get("WINE_FOLDER") or tmp_path_factory.mktemp("wine")))
    with host.serving():
        host.set_up()
        yield host
