"""What `run` reads while the command is running must not outlive a change by the command."""

import logging
import os
import shutil
import textwrap
from pathlib import Path

import pytest

from tests.support.lab import opens
from wheelguard.analysis.pipeline import Analysis

SCRIPT = """
    import ctypes, os, shutil, time
    import host
    deadline = time.monotonic() + 60
    while not os.path.exists(os.environ["PREPARED"]):
        assert time.monotonic() < deadline
        time.sleep(0.01)
"""


@pytest.fixture
def host(lab, monkeypatch):
    """A package whose module `extra` needs libcodec.so, which belongs into the folder `system`."""
    codec = lab.compile("libcodec.so", "int decode(void) { return 1; }")
    shutil.copy(codec, "libcodec.so")
    system = Path("system").absolute()
    system.mkdir()
    source = "int decode(void); int extra(void) { return decode(); }"
    package = lab.native("host", "int host(void) { return 1; }")
    extra = lab.compile("libextra.so", source, codec, f"-Wl,-rpath,{system}")
    package.files["host/libextra.so"] = extra
    package.files["host/extra.py"] = opens("libextra.so")

    # The script goes on when the package has been read.
    monkeypatch.setenv("PREPARED", os.path.abspath("prepared"))
    real_prepare = Analysis.prepare_accounting

    def prepare_and_tell(analysis, record):
        real_prepare(analysis, record)
        Path("prepared").touch()

    monkeypatch.setattr(Analysis, "prepare_accounting", prepare_and_tell)
    return package


def warnings_of(result):
    return [finding["rule"] for finding in result.findings("warning")]


def test_the_reading_is_used_if_nothing_changes(run, host, caplog):
    with caplog.at_level(logging.DEBUG, logger="wheelguard.commands.run"):
        result = run(SCRIPT, host)
    assert warnings_of(result) == ["missing-library"]
    assert "is read again" not in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        "shutil.copy('libcodec.so', 'system')",
        "open(os.path.join(host.__path__[0], 'extra.py'), 'w').close()",
    ],
)
def test_a_library_or_a_source_that_the_command_changes_is_read_again(run, host, change):
    result = run(f"{SCRIPT}    {change}", host)
    assert (result.status, warnings_of(result)) == (0, [])


def test_a_link_that_the_command_turns_to_another_folder_is_followed_again(run, host):
    os.rename("system", "empty")
    os.symlink("empty", "system")
    os.mkdir("full")
    shutil.copy("libcodec.so", "full")
    result = run(f"{SCRIPT}    os.unlink('system'); os.symlink('full', 'system')", host)
    assert (result.status, warnings_of(result)) == (0, [])


def test_a_library_that_turns_out_to_be_the_users_own_is_read_again(run, host, caplog):
    shutil.copy("libcodec.so", "system")
    with caplog.at_level(logging.DEBUG, logger="wheelguard.commands.run"):
        run(f"{SCRIPT}    ctypes.CDLL(os.path.abspath('system/libcodec.so'))", host)
    assert "libcodec.so is the user's own" in caplog.text


def test_an_unreadable_file_that_only_the_early_reading_met_is_not_reported(run, host, monkeypatch):
    Path("system/libcodec.so").write_bytes(b"\x7fELF, and no more")
    monkeypatch.setenv("LD_LIBRARY_PATH", os.path.abspath("system"))
    del host.files["host/libextra.so"]
    host.files["host/extra.py"] = "import ctypes\nctypes.CDLL('libcodec.so')"
    # After a failed import, the analysis does not ask what else the package cannot load.
    waiting = textwrap.dedent(SCRIPT).replace("import host\n", "")
    host.files["host/__init__.py"] += f"{waiting}int('bad settings')"
    result = run("import host", host)
    assert result.errors == ["unexplained-failure"]
    assert result["skipped"] == []
