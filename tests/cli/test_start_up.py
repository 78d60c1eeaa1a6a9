"""Imports are much of a scan's time, so a scan imports only what it needs."""

import subprocess
import sys

import pytest

LIST_MODULES = (
    "import sys; from wheelguard.cli import main; main(sys.argv[1:]);"
    "print(*sys.modules, file=sys.stderr)"
)
FOR_OTHER_JOBS = {
    "auditwheel",
    "cyclonedx",
    "elftools.elf.elffile",
    "jinja2",
    "lief",
    "rich.markdown",
    "rich.progress",
    "ssl",
    "tomlkit",
    "wheelguard.analysis.diagnosis",
    "wheelguard.commands.check",
    "wheelguard.install.download",
    "wheelguard.rules.accounting.failed_loads",
}
FOR_THE_ANALYSIS = {"multiprocessing", "numpy", "packaging.markers", "wheelguard.rules.registry"}


@pytest.fixture
def wheel(lab):
    return lab.wheel(lab.native("kit", "int f;"))


def imported_by_scan(*arguments):
    command = [sys.executable, "-c", LIST_MODULES, "scan", *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


def test_a_scan_imports_nothing_for_other_jobs_and_a_cached_one_no_analysis(wheel):
    first = imported_by_scan(wheel)
    cached = imported_by_scan(wheel)

    assert "wheelguard.rules.registry" in first
    assert not first & FOR_OTHER_JOBS
    assert not cached & (FOR_OTHER_JOBS | FOR_THE_ANALYSIS)


def test_only_text_needs_rich(wheel):
    assert "rich" not in imported_by_scan(wheel, "--format=json")
