"""The command line: bad input, exit statuses, and the text that people read."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import wheelguard
from tests.support.lab import Package, module
from tests.support.results import SCHEMA, VALIDATOR
from tests.support.specimens import gauge, split_pair
from wheelguard.reporting.pages import pages


def test_version():
    command = [sys.executable, "-m", "wheelguard", "--version"]

    assert subprocess.check_output(command, text=True) == f"wheelguard {wheelguard.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "presemt"], "no distribution or module is named 'presemt'"),
        (["check", "presemt"], "Did you mean 'present'?"),
        (["check", "present.nope"], "no module named 'present.nope'"),
        (
            ["check", "present", "--python", "/no/such"],
            "no Python interpreter or environment at /no/such",
        ),
        (["check", "present", "--python", "."], "is not a Python environment"),
        (["check", "present", "--python", "/bin/true"], "not a working Python interpreter"),
        (["check", "present", "--python", "/etc/passwd"], "Permission denied"),
        (["check", "present", "--with", "no-such-thing==9"], "could not install no-such-thing==9"),
        (["check", "present", "--probe", "nope.py"], "the probe nope.py is not a file"),
        (["check", "present", "--output", "no/folder"], "its folder does not exist"),
        (["check", "present", "--timeout", "nan"], "not a positive number"),
        (["check", "present", "--jobs", "0"], "not a positive whole number"),
        (["check", "gone-1-py3-none-any.whl"], "no such file or folder"),
        (["check", "./"], "there are no wheels in ./"),
        (
            ["check", "--orders=all", *["os", "re", "io", "abc", "sys", "ast", "dis", "csv"]],
            "40,320 orders",
        ),
        (["explain", "split-libary"], "Did you mean split-library?"),
        ([], "required: COMMAND"),
    ],
)
def test_bad_input_names_its_cause(lab, cli, monkeypatch, arguments, message):
    monkeypatch.setenv("VIRTUAL_ENV", str(lab.environment(module("present", ""))))
    result = cli(*arguments)

    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_wheel_that_is_no_archive(lab, cli):
    result = cli("check", lab.file("junk-1.0-py3-none-any.whl", "junk"))

    assert result.status == 2
    assert "not a readable zip archive" in " ".join(result.out.split())


@pytest.mark.parametrize(("level", "status"), [("error", 0), ("warning", 1), ("never", 0)])
def test_fail_on(lab, check, level, status):
    assert check(gauge(lab, "low", 1, "RTLD_GLOBAL"), options=["--fail-on", level]).status == status


def test_the_text_gives_the_verdict_the_orders_the_cause_and_the_fixes(lab, cli):
    result = cli("check", "old", "--python", lab.environment(*split_pair(lab)), "new")

    assert result.status == 1
    assert result.out.startswith("conflicts: 1 error, 1 warning in old 1.0 and new 1.0\n")
    text = " ".join(result.out.split())
    for part in (
        "old, new error import new: AssertionError: wrong sum",
        "new, old ok",
        "error[split-library]: import new fails when old is imported first",
        "global, at old/__init__.py:2",
        "and 1 to the expected copy (tally_reset)",
        "If you use them verified import new before old",
        "If you ship old verified use RTLD_LOCAL in every call that opens libold.so",
    ):
        assert part in text


def test_what_a_package_prints_stays_text(lab, cli):
    package = module("evil", r"raise ValueError('[bold]x[/] \x1b[2J :smile: \udc80')")
    result = cli("check", "evil", "--verbose", "--python", lab.environment(package))

    assert r"[bold]x[/] \x1b[2J :smile: \udc80" in result.out
    assert "\x1b" not in result.out


def test_output_file_has_the_same_status(lab, cli):
    environment = lab.environment(*split_pair(lab))
    result = cli("check", "--python", environment, "--format=json", "--output=report.json")

    assert (result.status, result.out, os.listdir()) == (1, "", ["report.json"])
    assert json.loads(Path("report.json").read_text())["verdict"] == "conflicts"


def test_the_schema_describes_every_field(lab, check):
    def compare(value, schema):
        if "$ref" in schema:
            schema = SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]]
        schema = schema.get("anyOf", [schema])[0]
        if isinstance(value, list):
            return sum(compare(item, schema["items"]) for item in value)
        if isinstance(value, dict) and "properties" in schema:
            assert value.keys() == schema["properties"].keys() >= set(schema["required"])
            return 1 + sum(compare(value[key], schema["properties"][key]) for key in value)
        return 0

    VALIDATOR.check_schema(SCHEMA)
    assert compare(check(*split_pair(lab)).report, SCHEMA) > 20


def test_every_rule_has_a_page(cli):
    listed = cli("explain").out

    for rule, page in pages().items():
        assert rule in listed
        assert page.split()[-1].strip("`.") in cli("explain", rule).out
    assert {"split-library", "interposed-library", "global-load", "unexplained-failure"} <= set(
        pages()
    )


def test_a_probe_that_does_not_parse(lab, cli):
    result = cli("check", "zlib", "--probe", lab.file("mine.py", "def f(:"))

    assert (result.status, "the probe mine.py is not valid Python" in result.err) == (2, True)


def test_a_command_to_paste_is_never_wrapped(lab, cli):
    name = f"mine/{'long-' * 30}name.so"
    package = Package("mine", {name: lab.compile("a.so", "int x;", "-Wl,-rpath,/opt")})

    assert f" patchelf --remove-rpath {name}\n" in cli("scan", "-v", lab.wheel(package)).out


def test_a_report_to_a_descriptor_is_appended_and_a_file_keeps_its_mode(lab, cli):
    wheel, log = lab.wheel(module("kit", "")), lab.file("log", "earlier\n")
    with log.open("a") as stream:
        cli("scan", wheel, f"--output=/dev/fd/{stream.fileno()}")
    assert log.read_text().startswith("earlier\nclean")
    log.chmod(0o600)
    cli("scan", wheel, "--output", log)
    assert (log.read_text()[:5], log.stat().st_mode & 0o777) == ("clean", 0o600)


def test_an_error_that_does_not_fail_leaves_a_job_incomplete(lab, cli):
    wheels = lab.wheel(module("kit", "")), lab.file("torn-1.0-py3-none-any.whl", "torn")
    assert cli("scan", *wheels, "--require=png", "--fail-on=never").status == 2
