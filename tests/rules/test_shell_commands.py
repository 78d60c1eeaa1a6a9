"""The commands of a fix are for the shells of the system that the finding is about."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import pasted
from tests.support.foreign_lab import MACOS, WINDOWS, ForeignLab, needs_clang, needs_mingw
from tests.support.lab import Package
from wheelguard.actions.packages import KeepOnlyOne, PinWithinBound, Reinstall

SOURCE = "int f(void) { return 1; }"


def twins(lab, library, tag, prefix):
    """Two wheels that install the same package with different files."""
    wheels = []
    for name in (f"{prefix}", f"{prefix}-headless"):
        files = {f"{prefix}/__init__.py": f"# {name}", f"{prefix}/{library.name}": library}
        wheels.append(lab.wheel(Package(name, files), tag))
    return wheels


@needs_mingw
@needs_clang
def test_each_finding_of_one_scan_has_the_commands_of_its_system(lab, reported, tmp_path):
    foreign = ForeignLab(tmp_path / "foreign")
    report = reported(
        "scan",
        *twins(lab, foreign.dll("a.dll", SOURCE), WINDOWS, "win"),
        *twins(lab, foreign.dylib("liba.dylib", SOURCE), MACOS, "mac"),
    )

    texts = {}
    for finding in report["findings"]:
        for fix in finding["fixes"]:
            if fix["kind"] == "uninstall":
                texts[finding["distributions"][0][:3]] = fix["text"]
    assert "<0', file=open('constraints.txt', 'a'))\"" in texts["win"]
    assert "<0' >> constraints.txt" in texts["mac"]


@pytest.mark.parametrize("system", ["windows", "macos"])
def test_no_comment_becomes_an_argument(system):
    for action in (PinWithinBound("numpy<2"), Reinstall("a", "1"), KeepOnlyOne("a", "b")):
        code = "\n".join(action.code_for(system))
        assert "pip install" in code
        assert "#" not in code


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs PowerShell")
@pytest.mark.parametrize("check", [pasted.assert_words_stay_text, pasted.assert_files_are_changed])
def test_powershell(check, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")

    def paste(lines):
        Path("pasted.ps1").write_text("\n".join(lines), "utf-8")
        subprocess.run(["pwsh", "-NoProfile", "-File", "pasted.ps1"], check=True)

    check(paste, Path.cwd())
