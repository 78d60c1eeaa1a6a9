"""The `fix` command that a report suggests can be pasted, and finds the same error."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.specimens import tally

PROGRAM = "import old, new\nassert new.add(2, 3) == 5\n"
SLOW = [pytest.mark.slow, pytest.mark.exhaustive]


@pytest.fixture
def environment(lab):
    """The conflict shows only in a call, so `fix` finds nothing without a probe."""
    return lab.environment(tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2))


def suggested_lines(text):
    after = text.partition("To make a fix last, run:")[2].lstrip(" \n")
    return [line.strip() for line in after.partition("\n\n")[0].splitlines()]


def assert_fixes(lines):
    script = f'wheelguard() {{ {shlex.quote(sys.executable)} -m wheelguard "$@"; }}\n'
    command = ["bash", "-ec", script + "\n".join(lines)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout.startswith("fixed: 1 wheel for 1 error"), result


def test_after_check(cli, environment):
    Path("my probe.py").write_text("import new\nassert new.add(2, 3) == 5\n")
    arguments = ["old", "new", "--python", str(environment), "--probe", "my probe.py"]
    arguments += ["--orders", "all", "--timeout", "40"]

    [line] = suggested_lines(cli("check", *arguments).out)

    assert shlex.split(line) == ["wheelguard", "fix", *arguments, "--wheel-dir", "DIR"]
    assert_fixes([line])


@pytest.mark.parametrize(
    "words",
    [
        ["main.py", "it's"],
        pytest.param(["-u", "main.py"], marks=SLOW),
        pytest.param(["-W", "ignore", "-m", "main", "it's"], marks=SLOW),
        pytest.param(["-c", PROGRAM], marks=SLOW),
    ],
)
def test_after_run(cli, environment, words):
    arguments = [word for word in words if word == "it's"]
    Path("main.py").write_text(f"import sys\nassert sys.argv[1:] == {arguments}\n{PROGRAM}")

    result = cli("run", "--rerun", "--", environment / "bin/python", *words)

    assert_fixes(suggested_lines(result.err))
