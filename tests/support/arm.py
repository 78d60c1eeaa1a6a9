"""Cross-compile tiny libraries for aarch64, and run Python for that machine under qemu."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass

import pytest

from tests.support.lab import Package, opens, site_packages

needs_clang = pytest.mark.skipif(
    not (shutil.which("clang") and shutil.which("ld.lld")), reason="needs clang and lld"
)
PYTHON = "3.9"


def library(lab, name, source, *flags):
    output = lab.file(name, "")
    options = ["--target=aarch64-linux-gnu", "-fuse-ld=lld", "-nostdlib", "-shared", "-fPIC"]
    command = ["clang", *options, f"-Wl,-soname,{name}", "-o", output, "-xc", "-", "-xnone", *flags]
    subprocess.run(command, input=source.encode(), check=True)
    return output


def block(name, size, alignment=8):
    return (
        f"__thread char {name}_block[{size}] __attribute__((aligned({alignment})));"
        f"char *{name}_get(void) {{ return {name}_block; }}"
    )


def with_blocks(lab, name, *sizes, model="global-dynamic"):
    """A package that opens one library for each size. The default model uses TLS descriptors."""
    files, source = {}, ""
    for number, size in enumerate(sizes):
        file, text = f"lib{name}{number}.so", block(f"{name}{number}", size)
        files[f"{name}/{file}"] = library(lab, file, text, f"-ftls-model={model}")
        source += opens(file)
    return Package(name, {**files, f"{name}/__init__.py": source})


def greedy_pair(lab):
    """`greedy` leaves 64 of the 1,664 bytes if it may. `needy` requires 120, as libgomp does."""
    greedy = with_blocks(lab, "greedy", 800, 400, 400, 400)
    return greedy, with_blocks(lab, "needy", 120, model="initial-exec")


@dataclass
class Emulator:
    """Keeps qemu from Debian, and Python and glibc from conda-forge, in a folder."""

    folder: os.PathLike

    def _once(self, name, make):
        path = self.folder / name
        if not (path / "complete").exists():
            shutil.rmtree(path, ignore_errors=True)
            make(path)
            (path / "complete").touch()
        return path

    def _conda(self, name, glibc, *specs, platform=("--platform", "linux-aarch64")):
        def create(path):
            command = ["micromamba", "create", "-qy", "-p", path, *platform, "-c", "conda-forge"]
            env = {**os.environ, "CONDA_OVERRIDE_GLIBC": glibc}
            subprocess.run([*command, *specs], env=env, check=True)

        return self._once(name, create)

    def host_python(self):
        """The same version of Python, for this machine."""
        return self._conda("host-python", "2.17", f"python={PYTHON}", platform=()) / "bin/python"

    def qemu(self, machine="aarch64"):
        name = f"qemu-{machine}-static"

        def unpack(path):
            path.mkdir(parents=True)
            script = (
                "apt-get download qemu-user-static && dpkg-deb --fsys-tarfile *.deb"
                f" | tar x ./usr/bin/{name} && rm *.deb"
            )
            subprocess.run(script, shell=True, cwd=path, check=True)

        return shutil.which(name) or self._once(name, unpack) / "usr/bin" / name

    def environment(self, folder, glibc, *packages):
        """Make a virtual environment whose Python is a script that starts qemu. Return that."""
        home = self._conda("python", "2.17", f"python={PYTHON}", "libstdcxx") / "bin"
        root = self._conda(f"glibc-{glibc}", glibc, "--no-deps", f"sysroot_linux-aarch64={glibc}")
        root /= "aarch64-conda-linux-gnu/sysroot"
        for part in ("bin", f"lib/python{PYTHON}/site-packages"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        (folder / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = false\n")
        # With this search path, the loader's trace names the system's libraries as the host does.
        qemu = [self.qemu(), "-L", root, "-E", f"LD_LIBRARY_PATH={root}/lib64:{home.parent}/lib"]
        program = shlex.quote(f"{home}/python{PYTHON}")
        python = folder / "bin/python"
        python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, qemu))} -0 "$0" {program} "$@"\n')
        python.chmod(0o755)
        for name, data in (each for package in packages for each in package.members().items()):
            path = site_packages(folder) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return python
