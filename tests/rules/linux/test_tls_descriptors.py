"""TLS descriptors take static TLS that others need. real_arm.py runs the same on aarch64."""

import platform
import subprocess

import pytest

from tests.support import arm
from tests.support.lab import Package
from tests.support.packages import FAKE_ZLIB, USES_ZLIB

OLD = "py3-none-manylinux2014_aarch64"
NEW = "py3-none-manylinux_2_34_aarch64"
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86_64 host")


@pytest.fixture
def scanned(lab, reported):
    def run(*packages, tags=(OLD, OLD, OLD)):
        wheels = [lab.wheel(package, tag) for package, tag in zip(packages, tags, strict=False)]
        return reported("scan", *wheels).findings(rule="static-tls")

    return run


@arm.needs_clang
def test_scan_names_the_taker_the_order_and_the_releases(lab, scanned):
    [finding] = scanned(*arm.greedy_pair(lab), arm.with_blocks(lab, "bystander", 16))

    assert (finding["severity"], finding["distributions"]) == ("warning", ["greedy", "needy"])
    assert finding["message"].startswith(
        "before glibc 2.32, greedy uses up the static TLS that needy needs"
    )
    assert "1,600 are already taken, by greedy (1,600 bytes in 3 files)" in finding["message"]
    assert [(fix["kind"], fix["distribution"]) for fix in finding["fixes"]] == [
        ("reorder", None),
        ("preload", None),
        ("rebuild", "greedy"),
    ]
    assert finding["fixes"][0]["apply"]["order"] == ["needy", "greedy"]


@arm.needs_clang
@pytest.mark.parametrize(
    ("tag", "severities"), [("py3-none-manylinux_2_28_aarch64", ["note"]), (NEW, [])]
)
def test_one_newer_tag_rules_out_old_glibc(lab, scanned, tag, severities):
    findings = scanned(*arm.greedy_pair(lab), tags=(OLD, tag))

    assert [finding["severity"] for finding in findings] == severities


@arm.needs_clang
def test_a_block_too_large_to_fit_takes_nothing(lab, scanned):
    needy = arm.with_blocks(lab, "needy", 120, model="initial-exec")

    assert scanned(arm.with_blocks(lab, "blas", 61440, 320), needy) == []


@arm.needs_clang
def test_a_shortage_on_every_release_is_an_error(lab, scanned, monkeypatch):
    large = arm.with_blocks(lab, "large", 4000, model="initial-exec")
    [finding] = scanned(large)
    [setting] = [fix for fix in finding["fixes"] if fix["kind"] == "environment"]
    monkeypatch.setenv("GLIBC_TUNABLES", setting["apply"]["env"]["GLIBC_TUNABLES"])

    assert (finding["severity"], finding["distributions"]) == ("error", ["large"])
    assert "2.32" not in finding["message"]
    assert scanned(large) == []


@arm.needs_clang
def test_no_order_is_advised_against_a_dependency(lab, scanned):
    greedy, needy = arm.greedy_pair(lab)
    files = {
        **needy.files,
        "needy/__init__.py": "import greedy\n" + needy.files["needy/__init__.py"],
    }
    [finding] = scanned(greedy, Package("needy", files, requires=["greedy"]))

    assert finding["distributions"] == ["greedy", "needy"]
    assert "reorder" not in [fix["kind"] for fix in finding["fixes"]]


def test_warnings_about_files_do_not_push_a_conflict_off_the_list(lab, cli, monkeypatch):
    monkeypatch.setattr("wheelguard.reporting.formats.text._MOST_BRIEF", 1)
    leaky = lab.wheel(lab.native("leaky", USES_ZLIB, lab.compile("libz.a", FAKE_ZLIB)))
    tight = lab.wheel(lab.native("tight", arm.block("b", 1700), flags=["-ftls-model=initial-exec"]))
    out = cli("scan", leaky, tight).out

    assert "2 warnings" in out
    assert "warning[static-tls]" in out
    assert "warning[leaked-symbols]" not in out


@pytest.mark.parametrize(("dialect", "is_short"), [("gnu2", True), ("gnu", False)])
def test_descriptors_on_x86_64(lab, scan, dialect, is_short):
    try:
        greedy = lab.native("greedy", arm.block("greedy", 480), flags=[f"-mtls-dialect={dialect}"])
    except subprocess.CalledProcessError:
        pytest.skip("the C compiler has no -mtls-dialect")
    needy = lab.native("needy", arm.block("needy", 1500), flags=["-ftls-model=initial-exec"])
    python = lab.environment(greedy, needy) / "bin/python"

    def fails(*order):
        return bool(subprocess.call([python, "-c", f"import {','.join(order)}"]))

    findings = scan(greedy, needy).findings("error")

    assert fails("greedy", "needy") == is_short
    if is_short:
        [finding] = findings
        assert finding["distributions"] == ["greedy", "needy"]
        assert not fails(*finding["fixes"][0]["apply"]["order"])
    else:
        assert findings == []
