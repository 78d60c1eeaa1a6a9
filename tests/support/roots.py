"""Build tiny roots around this host's own loader, which can then judge them in a chroot."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.foreign import shared_object

_OPENER = """
#include <dlfcn.h>
int main(int count, char **words) { return !dlopen(words[1], RTLD_NOW); }
"""
LDCONFIG = "/sbin/ldconfig"


class Root:
    """A folder that is the root of a system."""

    def __init__(self, folder):
        self.folder = folder
        self.add("/etc/os-release", b'ID=debian\nVERSION_ID="12"\n')

    def __str__(self):
        return str(self.folder)

    def at(self, path):
        place = self.folder / path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def add(self, path, content):
        """Write a file. A path that ends in a slash gets the name of the file ``content``."""
        if path.endswith("/"):
            path += content.name
        self.at(path).write_bytes(content.read_bytes() if isinstance(content, Path) else content)
        self.at(path).chmod(0o755)


class GlibcRoot(Root):
    """A root with this host's loader and C library, and nothing else."""

    def __init__(self, lab):
        super().__init__(lab._fresh("root"))
        if not os.path.exists(LDCONFIG):
            pytest.skip("needs glibc's ldconfig")
        source = lab.file("opener.c", _OPENER)
        command = ["cc", "-o", self.at("/opener"), source, "-Wl,--no-as-needed", "-ldl", "-lm"]
        subprocess.run(command, check=True)
        listed = subprocess.run(
            ["ldd", self.at("/opener")], capture_output=True, text=True, check=True
        )
        for path in re.findall(r"(/\S+) \(0x", listed.stdout):
            self.add(path, Path(path))
            if path.endswith("/libc.so.6"):
                #: One of the folders that are built into the loader, with a slash at its end.
                self.libraries = path.removesuffix("libc.so.6")
        self.add(LDCONFIG, Path(LDCONFIG))

    def ldconfig(self, *options):
        subprocess.run([*_as_root(), LDCONFIG, "-r", self.folder, *options], check=True)

    def can_open(self, library):
        """Ask the real loader."""
        self.add("/judged/", library)
        chroot = shutil.which("chroot", path=f"/usr/sbin:{os.defpath}")
        command = [*_as_root(), chroot, self.folder, "/opener", f"/judged/{library.name}"]
        status = subprocess.run(command, env={}, capture_output=True, check=False).returncode
        if status > 1:
            pytest.skip("needs the right to change the root")
        return status == 0


def _as_root():
    if os.geteuid() == 0:
        return []
    unshare = shutil.which("unshare")
    if not unshare or subprocess.run([unshare, "-r", "true"], check=False).returncode:
        pytest.skip("needs root's rights or a user namespace")
    return [unshare, "-r"]


def other_machine():
    return "x86_64" if platform.machine() == "aarch64" else "aarch64"


def foreign_root(lab, machine, glibc="2.28"):
    """A root with stand-ins for another machine's glibc."""
    root = Root(lab._fresh("root"))
    root.add("/lib/ld-linux.so.1", shared_object(machine, "ld-linux.so.1"))
    c_library = shared_object(machine, "libc.so.6", text=f"stable release version {glibc}.")
    root.add(f"/usr/lib/{machine}-linux-gnu/libc.so.6", c_library)
    return root


def musl_root(lab, machine):
    """A root with a stand-in for musl, laid out as Alpine is."""
    root = Root(lab._fresh("root"))
    root.add("/etc/os-release", b"ID=alpine\n")
    loader = shared_object(machine, f"libc.musl-{machine}.so.1", text="1.2.5")
    root.add(f"/lib/ld-musl-{machine}.so.1", loader)
    return root
