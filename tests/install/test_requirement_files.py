"""-r: requirements files and pylock.toml, with real wheels in a folder for an index."""

import json
import shutil
from pathlib import Path

import pytest

import wheelguard
from tests.support.index import Index, skipped, targets
from tests.support.lab import site_packages

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return Index(tmp_path_factory.mktemp("index"))


def severities(result, rule):
    return [finding["severity"] for finding in result.findings(rule=rule)]


def test_scan_resolves_a_file_apart_from_the_environment(index, lab, reported):
    python = lab.environment(lab.native("installed", "int f(void) { return 1; }"))
    file = index.requirements("A_Kit[all]", "windows; sys_platform == 'win32'")
    result = reported("scan", "-r", file, "--python", python)
    assert (result.status, result.errors) == (1, ["split-library"])
    assert (targets(result), skipped(result)) == (["new", "old"], {})
    assert severities(result, "global-load") == ["note"]
    assert result["host"]["interpreter"] == str(python / "bin/python")
    assert "wheelguard-" not in json.dumps(result.report)


def test_scan_runs_no_code_and_reports_the_rest(index, lab, reported, monkeypatch):
    python = lab.environment()
    (site_packages(python) / "mine.pth").write_text(index.marking)
    monkeypatch.setenv("UV_COMPILE_BYTECODE", "1")
    file = index.requirements(
        "--no-binary source,new",
        "app",
        "new",
        "hook",
        "windows",
        f"-e {index.tree}",
        "private @ git+file://me:secret@/nowhere@v1",
        "./elsewhere ; python_version < '3'",
    )
    result = reported("scan", "-r", file, "--python", python)
    assert not index.mark.exists()
    assert result.errors == ["split-library"]
    assert skipped(result).keys() == {"source", "windows", "private", str(index.tree)}
    assert "no wheel for this interpreter" in skipped(result)["source"]
    assert "secret" not in json.dumps(result.report)


def test_a_setting_of_uv_cannot_start_a_build(index, reported):
    Path("uv.toml").write_text('[pip]\nno-binary = ["source"]\n')
    result = reported("scan", "-r", index.requirements("source", "pure"))
    assert not index.mark.exists()
    assert (result.status, result["verdict"]) == (2, "incomplete")
    assert list(skipped(result)) == ["source"]


def test_scan_reads_a_lock_file(index, reported):
    more = f"""
        [[packages]]
        name = "source"
        version = "1.0"
        sdist = {{path = "wheels/source-1.0.tar.gz", hashes = {{sha256 = "00"}}}}
        [[packages]]
        name = "project"
        directory = {{path = "{index.tree}", editable = true}}
        [[packages]]
        name = "ancient"
        marker = "python_version < '3'"
        directory = {{path = "."}}
    """
    result = reported("scan", "-r", index.lock("old", "new", "windows", more=more))
    assert not index.mark.exists()
    assert result.errors == ["split-library"]
    assert skipped(result).keys() == {"source", "project", "windows"}
    assert "a folder" in skipped(result)["project"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(index, encoding):
    home = Path("dépôt x")
    shutil.copytree(index.folder, home / "wheels")
    files = {
        "all of it.txt": "-r bäse.txt  # shared\n-c pins.txt\n# ends in \\\nNEW == 1.0\n",
        "bäse.txt": f"--no-index\n-f wheels\nold==1.0 \\\n --hash=sha256:{index.digest('old')}\n",
        "pins.txt": "windows==1.0\n",
    }
    for name, text in files.items():
        (home / name).write_text(text, encoding, newline="\r\n")
    report = wheelguard.scan(requirement_files=home / "all of it.txt")
    assert (report.findings[0].rule, report.skipped) == ("split-library", ())


def test_names_narrow_a_scan(index, reported):
    result = reported("scan", "new", "-r", index.requirements("old", "new"))
    assert (result.status, targets(result)) == (0, ["new"])


@pytest.mark.parametrize(
    ("mine", "theirs", "severity"), [("old", "new", "warning"), ("new", "old", "note")]
)
def test_a_wheel_meets_the_packages_of_the_file(index, reported, mine, theirs, severity):
    result = reported("scan", index.wheel(mine), "-r", index.requirements(theirs))
    assert "split-library" in result.errors
    assert severities(result, "global-load") == [severity]


def test_pure_python_is_clean(index, reported):
    result = reported("scan", "-r", index.requirements("pure"))
    assert (result.status, result["verdict"]) == (0, "clean")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["old", "nwe"], "nwe was not found"),
        (["old==7"], "no version of old==7"),
        (["a-kit", "pure==2.0"], "unsatisfiable"),
        (["old==1.0 --hash=sha256:" + "0" * 64], "Hash mismatch"),
        (["old new"], "`requirements.txt`"),
        (["-r absent.txt"], "cannot read absent.txt"),
        (["# nothing"], "no requirement for this interpreter"),
    ],
)
def test_a_bad_file_is_an_error(index, cli, lines, cause):
    result = cli("scan", "-r", index.requirements(*lines))
    assert (result.status, result.out) == (2, "")
    assert cause in result.err


def test_the_hashes_of_a_lock_file_are_checked(index, cli):
    file = index.lock("old")
    file.write_bytes(file.read_bytes().replace(index.digest("old").encode(), b"0" * 64))
    result = cli("scan", "-r", file)
    assert result.status == 2
    assert "Hash mismatch" in result.err


@pytest.mark.parametrize("command", ["scan", "check"])
def test_other_formats_are_refused(cli, command):
    Path("Pipfile.lock").touch()
    assert "pipenv requirements" in cli(command, "-r", "Pipfile.lock").err
    assert "none at absent.txt" in cli(command, "-r", "absent.txt").err


@pytest.mark.parametrize("command", ["scan", "check"])
def test_a_second_file_cannot_undo_a_lock(index, cli, command):
    result = cli(command, "-r", index.lock("pure"), "-r", index.requirements("pure==2.0"))
    assert result.status == 2
    assert "pure is locked at 1.0, but 2.0 is needed" in result.err


def test_check_installs_both_kinds_of_file(index):
    files = [index.lock("old"), index.requirements("new", "pure")]
    report = wheelguard.check(requirement_files=files, diagnose=False)
    outcomes = {run.order: run.outcome for run in report.runs}
    assert (outcomes["old", "new"], outcomes["new", "old"]) == ("error", "ok")
    assert report.findings[0].rule == "split-library"
