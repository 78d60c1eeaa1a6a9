"""`scan` on real wheels for Windows and macOS. Run by `nox -s systems`; it downloads the wheels.

Set WHEELGUARD_TEST_WHEELS to a folder to keep the wheels between runs.
"""

import os
from pathlib import Path

import pytest

from tests.support.downloads import download_wheel
from wheelguard.text import toml

PAIRS = toml.load(Path(__file__).with_suffix(".toml"))["pair"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    home = Path(os.environ.get("WHEELGUARD_TEST_WHEELS") or tmp_path_factory.mktemp("wheels"))

    def download(requirement, platform, python):
        return download_wheel(requirement, platform, python, home / platform / requirement)

    return download


@pytest.mark.parametrize(
    "pair", PAIRS, ids=lambda pair: "-".join([pair["platform"], *pair["wheels"]])
)
def test_a_pair_gets_its_finding(wheel, reported, pair):
    wheels = [wheel(each, pair["platform"], pair["python"]) for each in pair["wheels"]]

    result = reported("scan", "--no-cache", *wheels)

    serious = [each for each in result["findings"] if each["severity"] != "note"]
    about_both = {(f["rule"], f["severity"]) for f in serious if len(f["distributions"]) == 2}
    assert result["skipped"] == []
    assert (pair["rule"], pair["severity"]) in about_both if "rule" in pair else serious == []
    assert result.errors == ([pair["rule"]] if pair.get("severity") == "error" else [])
