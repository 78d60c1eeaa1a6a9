"""Each process that wheelguard starts is logged, without its secrets."""

import logging
import re
import sys

import pytest

from wheelguard.errors import WheelguardError
from wheelguard.host.tools import run_tool


@pytest.fixture(autouse=True)
def debug_log(caplog):
    caplog.set_level(logging.DEBUG, logger="wheelguard.host.process_log")


def test_the_start_and_the_end_of_a_process_are_logged(caplog):
    with pytest.raises(WheelguardError):
        run_tool([sys.executable, "-c", "raise SystemExit(3)"], "it failed")

    start, end = caplog.messages[0], caplog.messages[-1]
    pid = re.fullmatch(r"process (\d+) started: .+ -c 'raise SystemExit\(3\)'", start)[1]
    assert re.fullmatch(rf"process {pid} ended with status 3 after \d+\.\d\d s", end)


def test_credentials_and_the_environment_are_not_logged(caplog, monkeypatch):
    monkeypatch.setenv("INDEX_TOKEN", "hidden")
    urls = ["--index=https://me:hidden@hidden@a.invalid/simple", "https://b.invalid/?key=hidden"]
    run_tool([sys.executable, "-c", "pass", *urls], "it failed")

    assert "https://****@a.invalid/simple" in caplog.messages[0]
    assert "https://b.invalid/?****" in caplog.messages[0]
    assert "hidden" not in caplog.text


def test_a_program_that_does_not_start_is_not_logged(caplog, tmp_path):
    with pytest.raises(WheelguardError):
        run_tool([tmp_path / "missing"], "it failed")

    assert caplog.messages == []
