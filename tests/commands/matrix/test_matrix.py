import json
import os
import platform
import shutil
from pathlib import Path

import pytest

from tests.support.lab import module
from tests.support.specimens import SELF_TEST, TALLY, tally
from wheelguard.commands.matrix.scenario import read

CLEAN = 'modules = ["zlib"]\n'
ELSEWHERE = CLEAN + '[host]\nmachines = ["vax"]\n'


def write(**scenarios):
    Path("matrix").mkdir(exist_ok=True)
    for name, text in scenarios.items():
        Path(f"matrix/{name}.toml").write_bytes(text if isinstance(text, bytes) else text.encode())


def words(result):
    return " ".join(result.out.split())


def test_the_portable_scenario_finds_its_split(cli):
    result = cli("matrix", TALLY.with_suffix(".toml"))

    assert result.status == 0
    assert "error[split-library]" in result.out
    assert "(proven)" in result.out
    assert "tally as expected split-library" in words(result)


@pytest.mark.parametrize("file", sorted(TALLY.parent.glob("*.toml")), ids=lambda file: file.stem)
def test_the_projects_scenarios_are_valid(file):
    assert all(case.description for case in read(file))


def test_a_scenario_can_do_without_diagnosis(cli):
    build = f"diagnose = false\nbuild = '{TALLY / 'build.py'}'"
    write(quick=TALLY.with_suffix(".toml").read_text().replace('build = "tally/build.py"', build))

    assert "(observed)" in cli("matrix").out


def test_an_unmet_expectation(cli):
    write(fine=CLEAN, wrong=CLEAN + 'expect = "split-library"')
    result = cli("matrix")

    assert result.status == 1
    assert "wrong NOT as expected clean, but expected split-library" in words(result)


def test_what_the_host_cannot_run_never_passes(cli):
    write(
        vax=ELSEWHERE, tool=CLEAN + '[host]\nprograms = ["no-such"]', old=CLEAN + 'python = "3.2"'
    )
    result = cli("matrix")

    assert result.status == 2
    assert f"vax not run needs vax; this is {platform.machine()}" in words(result)
    assert "tool not run needs the program no-such" in words(result)
    assert "old not run needs Python 3.2" in words(result)
    write(fine=CLEAN)
    assert cli("matrix").status == 0


def test_an_interpreter_that_would_mask_the_case_is_not_used(cli):
    write(masked=CLEAN + '[host]\nunlinked = ["libc.so.6"]')

    assert "masked not run needs a Python that does not link libc.so.6" in words(cli("matrix"))


def test_a_case_is_not_run_where_its_library_is_installed(cli):
    write(here=CLEAN + '[host]\nlacks = ["libc.so.6"]', no=CLEAN + '[host]\nlacks = ["libno.so.1"]')
    listed = words(cli("matrix"))

    assert "here not run needs a system without libc.so.6" in listed
    assert "no as expected" in listed


def test_slow_scenarios_run_when_named_or_asked_for(cli):
    write(quick=CLEAN, slow=CLEAN + "slow = true")

    assert "1 as expected. Left out as slow, without --all: slow." in words(cli("matrix"))
    assert "2 as expected." in cli("matrix", "--all").out
    assert "slow as expected" in words(cli("matrix", "slow"))


def test_a_requirement_that_does_not_install(cli):
    write(fine=CLEAN, typo=CLEAN + 'requirements = ["no-such-thing"]')
    result = cli("matrix")

    assert result.status == 2
    assert "typo broken could not install no-such-thing" in words(result)
    assert "fine as expected" in words(result)


@pytest.fixture
def index(lab, monkeypatch, tmp_path):
    """A folder of wheels that uv takes requirements from."""
    folder = tmp_path / "index"
    folder.mkdir()
    monkeypatch.setenv("UV_FIND_LINKS", str(folder))
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(tmp_path / "cache"))
    return lambda package: shutil.move(lab.wheel(package), folder)


def test_a_grid_is_shown_as_a_table(lab, cli, index):
    for version, mode in (("1.0", "RTLD_GLOBAL"), ("1.1", "RTLD_LOCAL")):
        old = tally(lab, "old", 1, mode)
        old.version = version
        index(old)
    index(tally(lab, "new", 2, then=SELF_TEST))
    write(
        grid="""
        modules = ["old", "new"]
        grid = { new = ["1.0"], Old = ["1.0", "1.1"] }
        cell = [{ old = "1.0", expect = "split-library" }]
        """
    )
    result = cli("matrix")

    assert result.status == 0
    assert "grid old 1.0 old 1.1 new 1.0 split-library clean" in words(result)


def test_environments_are_cached_but_never_half_made(cli, index, tmp_path):
    wheel = index(module("pure", ""))
    write(one='modules = ["pure"]\nrequirements = ["pure"]')
    assert cli("matrix").status == 0
    os.unlink(wheel)
    assert cli("matrix").status == 0

    next(tmp_path.glob("cache/environments/*/.complete")).unlink()
    assert "could not install pure" in cli("matrix").out


def test_json(cli):
    write(fine=CLEAN, vax=ELSEWHERE)
    fine, vax = json.loads(cli("matrix", "--format=json").out)["scenarios"]

    assert (fine["status"], fine["report"]["verdict"]) == ("met", "clean")
    assert (vax["status"], vax["report"]) == ("not-run", None)


def test_the_projects_settings_do_not_change_a_scenarios_findings(cli):
    ignore = '{ rule = "split-library", reason = "It is known." }'
    Path("pyproject.toml").write_text(f"[tool.wheelguard]\nignore = [{ignore}]\n")
    result = cli("matrix", TALLY.with_suffix(".toml"), "--format=json")

    [scenario] = json.loads(result.out)["scenarios"]
    assert (scenario["status"], scenario["report"]["verdict"]) == ("met", "conflicts")
    assert not any(finding["accepted"] for finding in scenario["report"]["findings"])


def test_a_file_saved_on_windows(cli):
    text = '\ufeffdescription = "é"\nmodules = ["zlib"]\nprobe = """\nif 1:\n    x = 1\n"""\n'
    write(saved=text.replace("\n", "\r\n"))

    assert cli("matrix").status == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modules = [", "is not valid TOML"),
        (CLEAN.encode("utf-16"), "must be saved as UTF-8"),
        ("", "modules is missing"),
        ('module = ["zlib"]', "module is not a known key. Did you mean modules?"),
        ('modules = "zlib"', "modules must be a list"),
        (CLEAN + "python = 3.10", "python must be text in quotes"),
        (CLEAN + 'python = "three"', "python must be a version"),
        (CLEAN + 'expect = "splitt"', "expect must be 'clean' or one of"),
        (CLEAN + 'expects = "clean"', "Did you mean expect?"),
        (CLEAN + 'requirements = ["a=1"]', "'a=1', which is not a requirement"),
        (CLEAN + 'build = "gone.py"', "gone.py, which is not a file"),
        (CLEAN + 'probe = "def ("', "probe must be Python source"),
        (CLEAN + "timeout = -1", "timeout must be a positive number"),
        (CLEAN + "grid = { a = [] }", "grid.a lists no version"),
        (CLEAN + 'grid = { a = ["1"] }\ncell = [{ a = "2" }]', "not in the grid"),
        (CLEAN + '[host]\nmachine = ["x86_64"]', "host.machine is not a known key"),
    ],
)
def test_a_broken_file_stops_everything_with_its_cause(cli, text, message):
    write(fine=CLEAN, torn=text)
    result = cli("matrix")

    assert (result.status, result.out) == (2, "")
    assert "matrix/torn.toml" in result.err
    assert message in result.err


def test_a_missing_scenario(cli):
    assert "cannot read matrix: No such file" in cli("matrix").err
