"""What users have stored in format 1 must open whole. Never change the files in format1/."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.manual import ROOT
from tests.support.specimens import split_pair
from wheelguard.reporting import saved
from wheelguard.reporting.formats import FORMATS

FILES = ROOT / "tests/format1"


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("name", ["report.json", "baseline.json"])
def test_a_saved_report_loses_nothing_and_renders_in_every_format(cli, name):
    opened = saved.load(str(FILES / name))
    assert is_within(json.loads((FILES / name).read_text()), json.loads(opened.to_json()))
    for format_name in FORMATS:
        result = cli("report", FILES / name, "--format", format_name)
        assert result.status == 1, format_name
        assert "old" in result.out, format_name


def test_a_baseline_still_accepts_its_findings(scan, lab):
    result = scan(*split_pair(lab), options=["--baseline", FILES / "baseline.json"])
    assert (result.status, result.errors) == (0, ["split-library"])


def test_a_scenario_and_settings_still_work(cli, lab, monkeypatch):
    for package in split_pair(lab):
        shutil.copy(lab.wheel(package), ".")
    monkeypatch.setenv("UV_FIND_LINKS", str(Path.cwd()))
    assert cli("matrix", FILES / "scenario.toml").status == 0
    shutil.copy(FILES / "settings.toml", "pyproject.toml")
    result = cli("scan")
    assert result.status == 0
    assert "Accepted: We import new first." in result.out
