"""A package index in a folder."""

import hashlib
import shutil
import tarfile
from pathlib import Path

from tests.support.lab import Lab, Package, module
from tests.support.specimens import split_pair

BACKEND = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


class Index:
    """`old` and `new` collide. Whatever runs code of `tree`, `source` or `hook` leaves a mark."""

    def __init__(self, folder):
        lab = Lab(folder)
        self.folder, self.mark, self.tree = folder / "index", folder / "mark", folder / "tree"
        self.marking = f"import os; open({str(self.mark)!r}, 'w').close()\n"
        self.folder.mkdir()
        self.tree.mkdir()
        (self.tree / "pyproject.toml").write_text(BACKEND)
        (self.tree / "backend.py").write_text(self.marking)
        for name in ("source-1.0", "app-0.1"):
            with tarfile.open(self.folder / f"{name}.tar.gz", "w:gz") as sdist:
                sdist.add(self.tree, name)
        for package in (
            *split_pair(lab),
            module("pure", ""),
            Package("pure", {"pure/__init__.py": ""}, version="2.0"),
            Package("hook", {"hook.pth": self.marking}),
            Package("app", {"app.py": ""}, requires=["old", "source"]),
            Package("a-kit", {"a_kit.py": ""}, requires=["old", "new; extra == 'all'", "pure<2"]),
        ):
            shutil.copy(lab.wheel(package), self.folder)
        shutil.copy(lab.wheel(module("windows", ""), "py3-none-win_amd64"), self.folder)

    def wheel(self, name):
        return next(self.folder.glob(f"{name}-1.0-*.whl"))

    def digest(self, name):
        return hashlib.sha256(self.wheel(name).read_bytes()).hexdigest()

    def requirements(self, *lines):
        text = "\n".join(["--no-index", f"--find-links {self.folder}", *lines, ""])
        Path("requirements.txt").write_text(text)
        return "requirements.txt"

    def lock(self, *names, more=""):
        """In a folder of its own, which the paths are relative to."""
        shutil.copytree(self.folder, "dépôt x/wheels", dirs_exist_ok=True)
        text = 'lock-version = "1.0"\ncreated-by = "hand"\n'
        for name in names:
            text += (
                f'[[packages]]\nname = "{name}"\nversion = "1.0"\n[[packages.wheels]]\n'
                f'path = "wheels/{self.wheel(name).name}"\nupload-time = 2025-01-01T00:00:00Z\n'
                f'hashes = {{sha256 = "{self.digest(name)}"}}\n'
            )
        file = Path("dépôt x/pylock.prod.toml")
        file.write_text(text + more, "utf-8-sig", newline="\r\n")
        return file


def targets(result):
    return sorted(dist["name"] for dist in result["distributions"] if dist["target"])


def skipped(result):
    return {each["file"]: each["reason"] for each in result["skipped"]}
