"""What standard error shows during a job: progress, and the effects of --debug and --quiet."""

import contextlib
import json
import logging
import os
import pty
import re
import subprocess
import sys
import threading

import pytest

from tests.support.lab import module
from tests.support.specimens import split_pair

#: The program, with a line of progress every 0.1 s in place of every 15 s.
IMPATIENT = (
    "from wheelguard.cli import program, progress_display\n"
    "progress_display.SECONDS_BETWEEN_LINES = 0.1\n"
    "program()"
)
PROGRESS_LINE = r"wheelguard: \[\d+ s\] (.+)"


def piped(*arguments, program=IMPATIENT):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)


def as_installed(*arguments):
    return piped(*arguments, program="from wheelguard.cli import program; program()")


def on_a_terminal(*arguments):
    """Return what a command prints, and what a terminal on its standard error shows."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "wheelguard", *map(str, arguments)]
    env = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):  # it ends with an error when the other side closes
                shown += chunk
        return process.stdout.read(), shown


def times_of(stderr):
    table = stderr.partition("wheelguard: Where the time went:\n")[2]
    rows = re.findall(r"(?m)^wheelguard: +([\d.]+) s  (.+)", table)
    return {kind: float(seconds) for seconds, kind in rows}


@pytest.fixture
def slow_check(lab):
    environment = lab.environment(module("slow", "import time; time.sleep(1)"))
    return ["check", "slow", "--python", environment]


def test_progress_shows_on_a_terminal():
    report, shown = on_a_terminal("check", "zlib", "--format=json")

    assert b"Importing each target alone (1/1)" in shown
    assert json.loads(report)["verdict"] == "clean"


def test_one_long_step_keeps_printing_into_a_log(slow_check):
    result = piped(*slow_check)

    steps = re.findall(PROGRESS_LINE, result.stderr)
    assert steps.count("Importing each target alone (0/1)") >= 3
    assert len(steps) == len(result.stderr.splitlines())
    assert result.stdout.startswith("clean")


def test_a_long_scan_prints_progress_into_a_log(lab):
    slowed = (
        "import time; from wheelguard.commands.scan import step_runner\n"
        "real = step_runner.StepRunner._record_outside_files\n"
        "def slow(runner, finished):\n"
        "    time.sleep(1)\n"
        "    real(runner, finished)\n"
        "step_runner.StepRunner._record_outside_files = slow\n"
    )
    result = piped("scan", lab.environment(*split_pair(lab)), program=slowed + IMPATIENT)

    assert "Reading the packages (2/2)" in re.findall(PROGRESS_LINE, result.stderr)


def test_a_short_job_prints_no_progress(lab):
    assert as_installed("scan", lab.environment(*split_pair(lab))).stderr == ""


def test_run_prints_no_progress_while_the_command_runs():
    script = "import sys, time; time.sleep(1); print('the end', file=sys.stderr)"
    result = piped("run", "--format=json", "--", sys.executable, "-c", script)

    assert result.stderr.startswith("the end\n")


def test_run_leaves_the_terminal_to_the_command():
    script = "import sys, time; time.sleep(0.5); print('the end', file=sys.stderr)"
    _, shown = on_a_terminal("run", "--output=report.txt", "--", sys.executable, "-c", script)

    assert shown.startswith(b"the end")
    assert b"Reading the traces" in shown


def test_quiet_shows_no_progress_in_a_pipe(slow_check):
    result = piped(*slow_check, "--quiet")

    assert result.stderr == ""
    assert result.stdout.startswith("clean")


def test_quiet_shows_no_progress_on_a_terminal():
    report, shown = on_a_terminal("check", "zlib", "--quiet")

    assert shown == b""
    assert report.startswith(b"clean")


def test_quiet_still_shows_errors():
    result = as_installed("report", "gone.json", "--quiet")

    assert result.returncode == 2
    assert result.stderr.startswith("wheelguard: error: ")


def test_debug_shows_the_steps_and_where_the_time_went(slow_check):
    result = as_installed(*slow_check, "--debug")

    line = r"(?m)^wheelguard: \[ +\d+\.\d{3} s\] progress: Importing each target alone \(1/1\)$"
    assert re.search(line, result.stderr)
    times = times_of(result.stderr)
    assert times["Importing each target alone"] >= 1
    assert times.pop("Total") == pytest.approx(sum(times.values()), abs=0.02)


def test_debug_shows_the_processes_that_are_started(slow_check):
    environment = slow_check[-1]
    stderr = as_installed(*slow_check, "--debug", "--quiet").stderr

    assert re.search(rf"s\] host\.[\w.]+: .*{re.escape(str(environment))}/bin/python", stderr)


def test_debug_adds_up_the_steps_of_one_kind(lab):
    result = as_installed("check", "old", "new", lab.environment(*split_pair(lab)), "--debug")

    assert result.stderr.count("progress: Trying: ") > 1
    assert [kind for kind in times_of(result.stderr) if ":" in kind] == []


def test_debug_shows_every_logger_and_escapes_its_text():
    program = (
        "import logging; from wheelguard.cli import program\n"
        "from wheelguard.commands import explain\n"
        "def log():\n"
        "    logging.getLogger('wheelguard.some.module').debug('%s', 'a\\x1b[2J\\n::b ##[c]')\n"
        "    logging.getLogger('another.package').debug('foreign')\n"
        "    return ''\n"
        "explain.list_rules = log\n"
        "program()"
    )
    stderr = piped("explain", "--debug", program=program).stderr

    assert r"s] some.module: a\x1b[2J\n::b ##\x5bc]" + "\n" in stderr
    assert "foreign" not in stderr


@pytest.mark.parametrize("format_name", ["text", "json"])
def test_debug_does_not_change_the_output(lab, format_name):
    scan = ["scan", lab.environment(*split_pair(lab)), "--no-cache", f"--format={format_name}"]
    plain = as_installed(*scan)
    debugged = as_installed(*scan, "--debug")

    assert (debugged.returncode, debugged.stdout) == (plain.returncode, plain.stdout)


def test_debug_draws_no_bar():
    _, shown = on_a_terminal("check", "zlib", "--debug")

    assert b"progress: Preparing the environment" in shown
    assert b"\x1b" not in shown


def test_debug_with_quiet_leaves_out_the_progress_but_keeps_the_times(slow_check):
    stderr = piped(*slow_check, "--debug", "--quiet").stderr

    assert "] progress: " not in stderr
    assert not re.search(PROGRESS_LINE, stderr)
    assert "Importing each target alone" in times_of(stderr)


def test_debug_times_the_users_command():
    result = as_installed("run", "--debug", "--", sys.executable, "-c", "import time;time.sleep(1)")

    assert times_of(result.stderr)["Running the command"] >= 1


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "gone.whl"],
        ["fix", "gone.whl", "--wheel-dir=out"],
        ["scan", "gone.whl"],
        ["run"],
        ["repair", "gone.whl", "--wheel-dir=out"],
        ["matrix"],
        ["report", "gone.json"],
        ["explain", "gone"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_every_command_gives_its_times_before_an_error(cli, arguments):
    result = cli(*arguments, "--debug")

    assert result.status == 2
    assert re.search(r" s  Total\nwheelguard: error: ", result.err)


@pytest.mark.parametrize("target", ["zlib", "no-such-module"])
def test_main_leaves_no_handler_and_no_timer(cli, target):
    cli("check", target, "--debug")

    for name in ("wheelguard", "wheelguard.progress"):
        logger = logging.getLogger(name)
        assert (logger.handlers, logger.level) == ([], logging.NOTSET)
    assert [thread for thread in threading.enumerate() if "ticker" in thread.name] == []
