"""The plugin with real xdist workers, and its manual's examples: ``nox -s plugin``."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.manual import ROOT
from tests.support.suites import FINDING, WARNING, collected, outcomes

pytest_plugins = ["pytester", "tests.support.suites"]

PAGE = (ROOT / "docs" / "test-suites.md").read_text()
SECTIONS = {
    text.partition("\n")[0]: blocks
    for text in PAGE.split("\n## ")
    if (blocks := re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text))
}


@pytest.mark.parametrize("title", SECTIONS)
def test_the_documented_examples(title, suite, plugin_packages, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(plugin_packages[0]))
    monkeypatch.setenv("UV_FIND_LINKS", str(plugin_packages[1]))
    for language, text in SECTIONS[title]:
        first, *rest = text.splitlines()
        if language == "console":
            printed = suite(*shlex.split(first)[2:]).stdout.str()
            assert [line for line in rest if line not in printed] == [], printed
        elif language == "yaml":
            command = re.search(r"run: pytest (.*)", text)[1]
            jobs = [
                suite(*shlex.split(command.replace("${{ matrix.test }}", test))).parseoutcomes()
                for test in json.loads(re.search(r"test: (.*)", text)[1])
            ]
            assert [job.pop("warnings") > 0 for job in jobs] == [True] * 3
            assert jobs == [{"passed": 2}, {"failed": 1}, {"passed": 1}]
        else:
            file = Path(first.removeprefix("# "))
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)
    assert language in ("console", "yaml")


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
    chosen = "wheelguard::alone", "wheelguard::order", "test_own.py"
    result = pytester.runpytest_subprocess(
        "--wheelguard=old,new", python_option, "-n2", "-v", *chosen
    )

    result.assert_outcomes(passed=4, failed=2)
    assert "FAILED wheelguard::order[old-new]" in result.stdout.str()
    assert "FAILED test_own.py::test_own[old-new]" in result.stdout.str()
    assert result.outlines.count(FINDING) >= 2
    assert result.stdout.str().partition("warnings summary")[2].count(WARNING) == 1
    assert set(re.findall(r"\[(gw\d)\] .* PASSED", result.stdout.str())) == {"gw0", "gw1"}
    assert [file.read_text() for file in pytester.path.glob("*.seen")] == ["[] set()\n"] * 3


def test_two_workers_build_one_environment(pytester, plugin_packages, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_FIND_LINKS", str(plugin_packages[1]))
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(tmp_path / "cache"))
    # A second build would remove what the first one's probe leaves in the environment.
    scenario = """
        requirements = ["new"]
        modules = ["new"]
        probe = "import sys; print('NAME', file=open(sys.prefix + '/visits', 'a'))"
    """
    pytester.makefile(".toml", **{name: scenario.replace("NAME", name) for name in ("one", "two")})
    result = pytester.runpytest_inprocess("--wheelguard-scenarios=.", "-n2", "-v")

    result.assert_outcomes(passed=2)
    assert set(re.findall(r"\[(gw\d)\] .* PASSED", result.stdout.str())) == {"gw0", "gw1"}
    (visits,) = tmp_path.glob("cache/environments/*/visits")
    assert sorted(visits.read_text().split()) == ["one", "two"]


def test_beyond_four_targets(suite):
    names = collected(suite("--wheelguard=a,b,c,new,old", "--collect-only", "-q"))
    *orders, last = names[5:]
    assert orders[:2] == ["order[a-b-c-new-old]", "order[old-new-c-b-a]"]
    assert (len(orders), last) == (10, "suspect-pairs")

    result = suite("--wheelguard=a,b,c,new,old", "-v", "-k", " or ".join([*orders[:2], last]))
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
