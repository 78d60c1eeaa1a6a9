"""A project's settings hold from another folder, under `run`, in the plugin and in the API."""

import shutil
import sys
from pathlib import Path

import pytest

import wheelguard
from tests.support.specimens import split_pair
from tests.support.suites import outcomes

pytest_plugins = ["pytester", "tests.support.suites"]

ZLIB = """
    const char notice[] = " inflate 1.2.11 Copyright 1995-2017 Mark Adler ";
    const char *zlibVersion(void) { return "1.2.11"; }
    int inflate(void) { return 0; }
    int deflate(void) { return 0; }
"""


def with_zlib(lab):
    zlib = lab.compile("libz-12345678.so.1.2.11", ZLIB)
    return lab.native("zipper", "int inflate(void); int f(void) { return inflate(); }", zlib)


def configure(settings, folder=Path()):
    folder.mkdir(exist_ok=True)
    project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["zipper"]\n'
    (folder / "pyproject.toml").write_text(f"{project}[tool.wheelguard]\n{settings}\n")
    return folder


@pytest.mark.parametrize(
    "words",
    [
        ["check", "../app"],
        ["scan", "../app/.venv"],
        ["check", "../app/pyproject.toml"],
        ["scan", "-r", "../app/requirements.txt"],
        ["check", "-r", "../app/requirements.txt"],
    ],
    ids=" ".join,
)
def test_a_named_project_brings_its_settings_and_its_index(lab, reported, words):
    package = with_zlib(lab)
    index = f'[tool.uv]\nfind-links = ["{lab.wheel(package).parent}"]'
    app = configure(f'deny = ["zlib"]\n{index}', Path("../app"))
    (app / ".venv").symlink_to(lab.environment(package))
    (app / "requirements.txt").write_text("zipper")
    configure('fail-on = "never"\nignore = [{rule = "denied-library", reason = "Mine."}]')

    result = reported(*words)

    assert (result.status, result.errors) == (1, ["denied-library"])
    assert any("those of the project in ../app" in note for note in result["notes"])


def test_an_environment_of_no_project_keeps_the_working_folders_settings(lab, reported):
    configure('deny = ["zlib"]')
    assert reported("scan", lab.environment(with_zlib(lab))).errors == ["denied-library"]


def test_targets_orders_and_probes_are_as_from_inside(lab, reported, monkeypatch):
    settings = 'targets = ["new", "old"]\norders = "given"\nprobes = ["smoke.py"]'
    app = configure(settings, Path("app"))
    (app / ".venv").symlink_to(lab.environment(*split_pair(lab)))
    (app / "data.txt").write_text("the project's data")
    (app / "smoke.py").write_text("raise SystemExit(open('data.txt').read())")

    outside = reported("check", "app", "--no-diagnose")
    monkeypatch.chdir(app)
    inside = reported("check", "--no-diagnose")

    assert outside.outcomes == inside.outcomes == {"new": "ok", "old": "ok", "new old": "error"}
    assert "the project's data" in str(outside.run("new", "old"))


def test_a_named_projects_wheels_are_found_from_its_folder(lab, reported):
    app = configure('targets = ["dist/*.whl"]\ndeny = ["zlib"]', Path("app"))
    shutil.copytree(lab.wheel(with_zlib(lab)).parent, app / "dist")
    assert reported("scan", "app/").errors == ["denied-library"]


def test_require_holds_under_run(lab, run, cli):
    configure('require = ["png"]')
    result = run("import plain", lab.native("plain", ""))
    assert (result.status, result.errors) == (1, ["missing-capability"])
    assert cli("run", "--", "true").status == 2

    configure('require = ["pgn"]')
    assert cli("run", "--", "touch", "started").status == 2
    assert not Path("started").exists()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_command_that_has_the_capability_passes(cli):
    configure('require = ["png"]')
    assert cli("run", "--", sys.executable, "-c", "import PIL.Image").status == 0


def test_fail_on_holds_in_the_api(lab):
    python = lab.environment(*split_pair(lab))
    configure('fail-on = "warning"')
    with pytest.raises(AssertionError, match="global-load"):
        wheelguard.assert_no_conflicts("old", python=python)

    configure('fail-on = "never"')
    with pytest.warns(UserWarning, match="import new fails"):
        report = wheelguard.assert_no_conflicts("old", "new", python=python, diagnose=False)
    assert not report.ok


def test_deny_fails_the_tests_that_load_the_library(lab, suite, pytester):
    python = f"--wheelguard-python={lab.environment(with_zlib(lab))}"
    pytester.makepyfile(test_own="def test_own(import_order): import_order.run('pass')")
    configure('deny = ["zlib"]')
    result = suite("--wheelguard=zipper", python)
    result.assert_outcomes(failed=2)
    assert "error[denied-library]" in result.stdout.str()

    configure('deny = ["zlib"]\nignore = [{rule = "denied-library", reason = "Known."}]')
    suite("--wheelguard=zipper", python, "-k", "alone").assert_outcomes(passed=1)


def test_require_fails_the_orders_that_have_every_target(suite):
    configure('require = ["png"]\norders = "given"')
    result = suite("--wheelguard=a,b", "-v")

    assert outcomes(result) == {"alone[a]": "PASSED", "alone[b]": "PASSED", "order[a-b]": "FAILED"}
    assert "error[missing-capability]" in result.stdout.str()


def test_fail_on_holds_in_the_plugin(suite):
    configure('fail-on = "warning"')
    suite("--wheelguard=old").assert_outcomes(failed=1)
    configure('fail-on = "never"')
    suite("--wheelguard=broken").assert_outcomes(xfailed=1)
