"""The definitions of the options: what is released stays, and values get their types."""

import re
import subprocess
import sys

import pytest

from wheelguard.cli import options
from wheelguard.cli.parser import COMMANDS, parse

REPORT = "--format --output -v --baseline --fail-on"
RELEASED = {
    "check": "--python --require --with -r --extra --group --no-dev --with-popular --probe "
    f"--sample --orders --repeat --no-diagnose --budget --try-pins --timeout --jobs {REPORT}",
    "fix": "--python --with -r --extra --group --no-dev --probe --sample --orders --repeat "
    "--wheel-dir --apply --baseline --budget --try-pins --timeout --jobs",
    "scan": "--python --require -r --extra --group --no-dev --root --platform --python-version "
    f"--no-cache {REPORT}",
    "run": f"--timeout --rerun --pass-status --budget {REPORT}",
    "repair": "--wheel-dir --with --python",
    "matrix": "--all --timeout --jobs --format --output -v",
    "report": REPORT,
    "explain": "",
}


@pytest.mark.parametrize("command", [command.name for command in COMMANDS])
def test_help_lists_the_released_options(command):
    shown = subprocess.check_output([sys.executable, "-m", "wheelguard", command, "-h"], text=True)

    listed = re.findall(r"(?m)^  (-[\w-]+)", shown)
    assert listed == ["-h", *RELEASED[command].split(), "--debug", "--quiet"]


def test_options_may_stand_between_the_targets():
    arguments = parse(["check", "a", "--jobs=2", "b", "--probe", "x.py", "--probe=y.py", "c"])

    assert arguments.command == "check"
    assert arguments[options.TARGETS] == ["a", "b", "c"]
    assert arguments[options.JOBS] == 2
    assert arguments[options.PROBE] == ["x.py", "y.py"]
    assert arguments[options.REPEAT] == 1
    assert parse(["check"])[options.PROBE] == []


def test_the_users_command_keeps_its_own_options():
    arguments = parse(["run", "--quiet", "--", "python", "job.py", "--debug"])

    assert arguments[options.QUIET]
    assert not arguments[options.DEBUG]
    assert arguments[options.COMMAND_WORDS][-3:] == ["python", "job.py", "--debug"]
