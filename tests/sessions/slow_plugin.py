"""The plugin with real xdist workers, and its manual's examples: ``nox -s plugin``."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.manual import ROOT
from tests.support.suites import FINDING, WARNING, collected, outcomes

pytest_plugins = ["pytester", "tests.support.suites"]

CODE_BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```")


def examples_by_section():
    """Return the language and the text of each code block in the manual, by the section's title."""
    page = (ROOT / "docs" / "test-suites.md").read_text()
    examples = {}
    for section in page.split("\n## "):
        title, _, _ = section.partition("\n")
        blocks = CODE_BLOCK.findall(section)
        if blocks:
            examples[title] = blocks
    return examples


EXAMPLES = examples_by_section()


def write_example_file(text):
    """Write a code block to the file that its first line names in a comment."""
    file = Path(text.splitlines()[0].removeprefix("# "))
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)


def check_console_example(suite, text):
    command, *expected_lines = text.splitlines()
    arguments = shlex.split(command.removeprefix("$ pytest"))
    printed = suite(*arguments).stdout.str()
    missing = [line for line in expected_lines if line not in printed]
    assert missing == [], printed


def check_workflow_example(suite, text):
    command = re.search(r"run: pytest (.*)", text)[1]
    matrix = json.loads(re.search(r"test: (.*)", text)[1])
    counts_by_job = []
    for test in matrix:
        arguments = shlex.split(command.replace("${{ matrix.test }}", test))
        counts = suite(*arguments).parseoutcomes()
        assert counts.pop("warnings") > 0
        counts_by_job.append(counts)
    assert counts_by_job == [{"passed": 2}, {"failed": 1}, {"passed": 1}]


def workers_that_passed_tests(result):
    return set(re.findall(r"\[(gw\d)\] .* PASSED", result.stdout.str()))


@pytest.mark.parametrize("title", EXAMPLES)
def test_the_documented_examples(title, suite, plugin_packages, monkeypatch):
    environment, index = plugin_packages
    monkeypatch.setenv("VIRTUAL_ENV", str(environment))
    monkeypatch.setenv("UV_FIND_LINKS", str(index))
    for language, text in EXAMPLES[title]:
        if language == "console":
            check_console_example(suite, text)
        elif language == "yaml":
            check_workflow_example(suite, text)
        else:
            write_example_file(text)

    # A section that ended with a file would leave that file untested.
    last_language, _ = EXAMPLES[title][-1]
    assert last_language in ("console", "yaml")


def test_real_workers_share_the_tests_and_load_no_native_code(pytester, python_option):
    pytester.makeconftest("""
        import os, sys

        def native():
            files = {line.split()[-1] for line in open("/proc/self/maps")}
            return {file for file in files if "site-packages" in file and "/coverage/" not in file}

        def pytest_sessionfinish():
            with open(f"{os.getpid()}.seen", "w") as file:
                print(sorted(native() - before), {"numpy", "PIL"} & sys.modules.keys(), file=file)

        before = native()
    """)
    pytester.makepyfile(test_own="def test_own(import_order): import_order.run('pass')")
    chosen = ["wheelguard::alone", "wheelguard::order", "test_own.py"]
    result = pytester.runpytest_subprocess(
        "--wheelguard=old,new", python_option, "-n2", "-v", *chosen
    )

    result.assert_outcomes(passed=4, failed=2)
    assert "FAILED wheelguard::order[old-new]" in result.stdout.str()
    assert "FAILED test_own.py::test_own[old-new]" in result.stdout.str()
    assert result.outlines.count(FINDING) >= 2
    assert result.stdout.str().partition("warnings summary")[2].count(WARNING) == 1
    assert workers_that_passed_tests(result) == {"gw0", "gw1"}
    assert [file.read_text() for file in pytester.path.glob("*.seen")] == ["[] set()\n"] * 3


def test_two_workers_build_one_environment(pytester, plugin_packages, monkeypatch, tmp_path):
    _, index = plugin_packages
    monkeypatch.setenv("UV_FIND_LINKS", str(index))
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(tmp_path / "cache"))
    # A second build would remove what the first one's probe leaves in the environment.
    scenario = """
        requirements = ["new"]
        modules = ["new"]
        probe = "import sys; print('NAME', file=open(sys.prefix + '/visits', 'a'))"
    """
    pytester.makefile(
        ".toml", one=scenario.replace("NAME", "one"), two=scenario.replace("NAME", "two")
    )
    result = pytester.runpytest_inprocess("--wheelguard-scenarios=.", "-n2", "-v")

    result.assert_outcomes(passed=2)
    assert workers_that_passed_tests(result) == {"gw0", "gw1"}
    (visits,) = tmp_path.glob("cache/environments/*/visits")
    assert sorted(visits.read_text().split()) == ["one", "two"]


def test_beyond_four_targets(suite):
    targets = ["a", "b", "c", "new", "old"]
    option = f"--wheelguard={','.join(targets)}"
    names = collected(suite(option, "--collect-only", "-q"))
    # The control of each target comes first.
    *orders, last = names[len(targets) :]
    assert orders[:2] == ["order[a-b-c-new-old]", "order[old-new-c-b-a]"]
    assert (len(orders), last) == (10, "suspect-pairs")

    result = suite(option, "-v", "-k", " or ".join([*orders[:2], last]))
    assert list(outcomes(result).values()) == ["PASSED", "FAILED", "FAILED"]
    assert result.stdout.str().count(FINDING) >= 2


def test_the_projects_ignores_and_probes_apply(suite, pytester):
    pytester.makepyfile(smoke="import sys; assert len({'old', 'new'} & set(sys.modules)) == 3")
    pytester.makepyprojecttoml("""
        [tool.wheelguard]
        probes = ["smoke.py"]
        ignore = [{ rule = "split-library", reason = "We import new first." }]
    """)
    result = suite("--wheelguard=old,new", "-v", "-rx")

    assert list(outcomes(result).values()) == ["PASSED", "PASSED", "XFAIL", "FAILED"]
    assert "We import new first." in result.stdout.str()
    assert "smoke.py fails after import new, old" in result.stdout.str()
