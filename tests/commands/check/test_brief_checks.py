"""A check for brief text leaves out slow work, and still shows just what a full check shows."""

import pytest

from tests.support.lab import Package, opens
from wheelguard.rules.exports import version_script

ZLIB = "int inflate(void) { return 7; } int inflateEnd(void) { return 0; }"
UNPACK = "int inflate(void); int mine_unpack(void) { return inflate(); }"


@pytest.fixture
def check_arguments(lab):
    core = lab.compile("libcore.so", UNPACK, lab.compile("libz.a", ZLIB))
    files = {"mine/__init__.py": opens("libcore.so"), "mine/libcore.so": core}
    return "check", "mine", "--python", lab.environment(Package("mine", files))


def test_brief_text_needs_no_version_script(cli, check_arguments, monkeypatch, tmp_path):
    saved = tmp_path / "report.json"
    cli(*check_arguments, "--format=json", "--output", saved)
    monkeypatch.delattr(version_script, "patterns")

    brief = cli(*check_arguments)

    assert "2 notes" in brief.out
    assert brief.out == cli("report", saved).out


def test_verbose_text_has_the_advice_for_a_leak(cli, check_arguments):
    assert "--exclude-libs" in cli(*check_arguments, "--verbose").out
