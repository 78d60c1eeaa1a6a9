"""A scan for brief text leaves out slow work, and still shows just what a full scan shows."""

import zipfile

import pytest

from tests.support.lab import Package
from wheelguard.rules.exports import version_script

ZLIB = "int inflate(void) { return 7; } int inflateEnd(void) { return 0; }"
UNPACK = "int inflate(void); int mine_unpack(void) { return inflate(); }"
HEADER = "int mine_unpack(void);"


@pytest.fixture
def wheel(lab):
    core = lab.compile("libcore.so", UNPACK, lab.compile("libz.a", ZLIB))
    files = {"mine/__init__.py": "", "mine/libcore.so": core, "mine/core.h": HEADER}
    return lab.wheel(Package("mine", files))


def test_brief_text_needs_no_version_script(cli, wheel, monkeypatch, tmp_path):
    saved = tmp_path / "report.json"
    cli("scan", wheel, "--format=json", "--output", saved)
    monkeypatch.delattr(version_script, "patterns")

    brief = cli("scan", wheel)

    assert "warning[leaked-symbols]: mine exports its statically linked zlib" in brief.out
    assert brief.out == cli("report", saved).out


@pytest.mark.parametrize("option", ["--verbose", "--format=markdown", "--format=sarif"])
def test_a_cached_brief_scan_does_not_serve_another_format(cli, wheel, option):
    cli("scan", wheel)

    assert "exports.map" in cli("scan", wheel, option).out


@pytest.mark.parametrize("options", [(), ("--verbose",)])
def test_a_damaged_header_counts_in_every_format(cli, wheel, options):
    with zipfile.ZipFile(wheel) as archive:
        checksum = archive.getinfo("mine/core.h").CRC.to_bytes(4, "little")
    wheel.write_bytes(wheel.read_bytes().replace(checksum, bytes(4)))

    result = cli("scan", wheel, *options)

    assert result.status == 2
    assert "1 skipped" in result.out
