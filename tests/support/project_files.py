"""A project into which the printed lines of a fix are pasted."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.support.lab import site_packages


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def code_of(text):
    advice, _, code = text.partition("\n")
    assert advice.endswith(":")
    return code


class Project:
    """A folder with an environment, and an index of wheels for pip and uv."""

    def __init__(self, lab, monkeypatch):
        self.lab, self.index, self.environment = lab, lab.folder / "index", lab.environment()
        self.index.mkdir()
        self.python = self.environment / "bin/python"
        launcher = self.environment / "bin/pip"
        pip = shlex.join([sys.executable, "-m", "pip", f"--python={self.python}"])
        launcher.write_text(f'#!/bin/sh\nexec {pip} "$@"')
        launcher.chmod(0o755)
        (self.environment / "bin/uv").symlink_to(find_uv_bin())
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            if name not in ("UV_OFFLINE", "UV_CACHE_DIR"):
                monkeypatch.delenv(name)
        for name, value in {
            "PATH": f"{self.environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": 1,
            "PIP_FIND_LINKS": self.index,
            "UV_FIND_LINKS": self.index,
            "UV_PYTHON": self.python,
            "UV_PROJECT_ENVIRONMENT": self.environment,
        }.items():
            monkeypatch.setenv(name, str(value))

    def publish(self, *packages):
        for package in packages:
            shutil.move(self.lab.wheel(package), self.index)

    def shell(self, lines):
        result = run("sh", "-ec", lines)
        assert result.returncode == 0, result.stderr
        found = site_packages(self.environment).glob("*.dist-info")
        return {path.stem for path in found}

    def sync(self, code, *dependencies):
        """Install a uv project that has the printed setting."""
        setting = code.rpartition("under [tool.uv]: ")[2]
        Path("pyproject.toml").write_text(
            f"[project]\nname = 'mine'\nversion = '1'\ndependencies = {list(dependencies)}\n"
            f"[tool.uv]\n{setting}\n"
        )
        return self.shell("uv sync --no-index")
