"""Every specimen, with every symptom, gets one rule from `check`, `run --rerun` and `scan`."""

import re
from pathlib import Path

import pytest

from tests.support.lab import module, needs_cxx
from tests.support.specimens import capture_pair, gauge, hashed_pair, split_pair, unique_pair

pytestmark = pytest.mark.slow

SYMPTOMS = {
    "crash": "ctypes.string_at(0)",
    "hang": "time.sleep(600)",
    "wrong result": "assert False, 'wrong'",
    "KeyError": "{}['key']",
    "MemoryError": "raise MemoryError",
    "FileNotFoundError": "open('/no/such/file')",
}


def without_self_test(packages):
    """Make the second package's own test a function, which says whether the package works."""
    file = f"{packages[1].name}/__init__.py"
    pattern = r'(?m)^assert (.*?)(, ".*")?$'
    packages[1].files[file] = re.sub(pattern, r"works = lambda: \1", packages[1].files[file])
    return packages


def interposed_pair(lab):
    return gauge(lab, "low", 1, "RTLD_GLOBAL"), gauge(lab, "high", 2, then="assert level() == 2")


def variable_pair(lab):
    setter = module("setter", "import os\nos.environ['KIT_DATA'] = __path__[0]")
    then = "DATA = os.getenv('KIT_DATA')\nassert DATA is None"
    return setter, lab.native("reader", "int x;", then=then)


SPECIMENS = [
    pytest.param(split_pair, "split-library", True, id="split"),
    pytest.param(lambda lab: split_pair(lab, static=True), "split-library", True, id="static"),
    pytest.param(interposed_pair, "interposed-library", True, id="interposed"),
    pytest.param(hashed_pair, "soname-clash", True, id="soname"),
    pytest.param(unique_pair, "unique-symbol", True, id="unique", marks=needs_cxx),
    pytest.param(capture_pair, "system-library-capture", True, id="capture"),
    pytest.param(variable_pair, "process-state", False, id="variable"),
]


def combinations():
    """Those that are not marked `exhaustive` still have every specimen and every symptom."""
    for row, specimen in enumerate(SPECIMENS):
        for column, symptom in enumerate(SYMPTOMS):
            marks = [*specimen.marks, *[pytest.mark.exhaustive] * bool((row - column) % 6)]
            yield pytest.param(
                *specimen.values, symptom, id=f"{specimen.id}-{symptom}", marks=marks
            )


@pytest.mark.parametrize(("build", "rule", "is_in_files", "symptom"), list(combinations()))
def test_the_commands_agree(lab, reported, build, rule, is_in_files, symptom):
    packages = without_self_test(build(lab))
    first, second = names = [each.name for each in packages]
    python = lab.environment(*packages) / "bin/python"
    probe = f"import ctypes, time, {second}\nif not {second}.works():\n    {SYMPTOMS[symptom]}\n"
    Path("probe.py").write_text(probe)
    Path("main.py").write_text(f"import {first}\n{probe}")
    limit = ["--timeout=1"] * (symptom == "hang")

    checked = reported("check", *names, "--python", python, "--probe=probe.py", *limit)
    rerun = reported("run", "--rerun", *limit, after=["--", python, "main.py"])
    scanned = reported("scan", *names, "--python", python)

    for result in (checked, rerun):
        found = [
            (f["rule"], sorted(f["distributions"]), f["evidence"]) for f in result.findings("error")
        ]
        assert found == [(rule, sorted(names), "proven")]
    assert checked.findings("error")[0]["id"] == rerun.findings("error")[0]["id"]
    severities = {each["severity"] for each in scanned.findings(rule=rule)}
    assert bool(severities & {"error", "warning"}) == is_in_files
