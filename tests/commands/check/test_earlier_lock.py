"""``--baseline`` with an earlier lock file: which changed release has brought a failure."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.lab import Package, site_packages
from tests.support.roots import GlibcRoot
from tests.support.specimens import split_pair
from wheelguard.install import scratch

MANY = [f"part{number:02}" for number in range(40)]
EXHAUSTIVE = [pytest.mark.slow, pytest.mark.exhaustive]


def release(name, version, source="", *requires):
    files = {f"{name}/__init__.py": f"version = {version}\n{source}"}
    return Package(name, files, version=f"{version}.0", requires=list(requires))


def app(source):
    """A target that is the same on both sides."""
    return release("app", 1, source)


def both(*names):
    return [release(name, 1) for name in names], [release(name, 2) for name in names]


def wheel_in(folder, lab, package):
    folder.mkdir(exist_ok=True)
    wheel = lab.wheel(package)
    return Path(shutil.move(wheel, folder / wheel.name))


@pytest.fixture
def lock(lab):
    """Write a pylock.toml. No index has the releases, so they must come from where it says."""

    def write(file, packages):
        text = 'lock-version = "1.0"\ncreated-by = "hand"\n'
        for package in packages:
            wheel = wheel_in(Path("wheels"), lab, package)
            kept = wheel.parent / hashlib.sha256(wheel.read_bytes()).hexdigest() / wheel.name
            kept.parent.mkdir(exist_ok=True)
            wheel.replace(kept)
            text += (
                f'[[packages]]\nname = "{package.name}"\nversion = "{package.version}"\n'
                f'wheels = [{{path = "{kept}", hashes = {{sha256 = "{kept.parent.name}"}}}}]\n'
            )
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text(text)

    return write


@pytest.fixture
def compare(lock, reported):
    def run(old, new, *arguments, command="check"):
        lock("old.lock", old)
        lock("pylock.toml", new)
        return reported(command, *arguments, "pylock.toml", "--baseline", "old.lock")

    return run


@pytest.fixture
def environments(monkeypatch):
    """The virtual environments that uv is asked to make."""
    made = []
    uv = scratch.uv

    def counting(*arguments, **options):
        if arguments[0] == "venv":
            made.append(arguments[-1])
        return uv(*arguments, **options)

    monkeypatch.setattr(scratch, "uv", counting)
    return made


def new_error(result):
    [error] = [finding for finding in result.findings("error") if not finding["accepted"]]
    return error


def verified_pin(error):
    [fix] = [fix for fix in error["fixes"] if fix["kind"] == "pin"]
    assert (error["evidence"], fix["status"]) == ("proven", "verified")
    return fix["apply"]["requirements"]


def releases(result):
    changes = [change for change in result["changes"] if change["kind"] == "release"]
    return {change["name"]: (change["before"], change["after"]) for change in changes}


@pytest.mark.parametrize(
    "bad",
    [
        pytest.param("part38", marks=pytest.mark.slow),
        *(pytest.param(name, marks=EXHAUSTIVE) for name in ("part01", "part20", "part39")),
    ],
)
def test_one_bad_upgrade_among_forty(compare, environments, bad):
    # The stack names only a harmless upgrade, so the first guess is wrong.
    old, new = both(*MANY)
    source = f"def test():\n    import {bad}\n    assert {bad}.version == 1\n"
    old[0], new[0] = release("part00", 1, source), release("part00", 2, f"\n\n{source}")
    target = app("import part00; part00.test()")
    result = compare([target, *old], [target, *new], "app")

    error = new_error(result)
    assert verified_pin(error) == [f"{bad}==1.0"]
    assert "Of 40 changed releases since old.lock, one brings" in error["message"]
    assert f"{bad} was upgraded from 1.0 to 2.0" in error["message"]
    assert 8 <= len(environments) <= 12


def test_two_upgrades_that_fail_only_together(compare):
    old, new = both("a", "b", "c", "d")
    target = app("import b, d; assert b.version + d.version < 4")
    error = new_error(compare([target, *old], [target, *new], "app"))

    assert "2 together bring the failure of import app: b was upgraded" in error["message"]
    assert "and d was upgraded" in error["message"]
    assert verified_pin(error) == ["b==1.0"]


@pytest.mark.slow
def test_two_upgrades_that_each_bring_the_failure_are_both_held_back(compare):
    old, new = both("a", "b", "c", "d")
    target = app("import b, d; assert b.version + d.version == 2")
    error = new_error(compare([target, *old], [target, *new], "app"))
    assert verified_pin(error) == ["b==1.0", "d==1.0"]


@pytest.mark.parametrize("marker", ["", pytest.param("; extra == 'fast'", marks=EXHAUSTIVE)])
def test_releases_that_require_each_other_move_together(compare, marker):
    def side(version):
        model = release("model", version, "", f"core=={version}.0{marker}")
        # A mixture of the two has the very same failure, which no installer could bring about.
        target = app("import core, model, zoo; assert core.version == model.version > zoo.version")
        return [target, model, release("core", version), release("zoo", 0 if version == 1 else 5)]

    error = new_error(compare(side(1), side(2), "app"))
    assert verified_pin(error) == ["zoo==0.0"]
    assert "one brings the failure of import app: zoo was" in error["message"]


@pytest.mark.slow
def test_the_pin_has_what_must_move_with_the_bad_release(compare):
    def side(version):
        model = release("model", version, "", f"core=={version}.0")
        target = app("import core; assert core.version == 1")
        return [target, model, release("core", version), release("other", version)]

    error = new_error(compare(side(1), side(2), "app"))
    assert verified_pin(error) == ["core==1.0", "model==1.0"]


@pytest.mark.slow
def test_another_failure_in_a_mixture_is_not_blamed(compare):
    old, new = both("a", "b", "c")
    target = app("import a, b, c\nif a.version > c.version: raise KeyError\nassert b.version == 1")
    error = new_error(compare([target, *old], [target, *new], "app"))

    assert "one brings the failure of import app: b was" in error["message"]
    assert verified_pin(error) == ["b==1.0"]


@pytest.mark.slow
def test_a_failure_in_every_order_gives_one_finding(compare):
    old, new = both("a", "b", "c")
    Path("use.py").write_text("import c; assert c.version == 1")
    result = compare(old, [*new, release("d", 1)], "a", "b", "d", "--probe", "use.py")

    error = new_error(result)
    assert "one brings the failure of use.py: c was" in error["message"]
    assert verified_pin(error) == ["c==1.0"]


@pytest.mark.slow
def test_each_new_failure_gets_its_own_release(compare):
    old, new = both("a", "b", "c")
    targets = [
        release(f"uses_{name}", 1, f"import {name}; 1 / ({name}.version - 2)") for name in "ac"
    ]
    result = compare([*targets, *old], [*targets, *new], "uses_a", "uses_c")
    assert [verified_pin(error) for error in result.findings("error")] == [["a==1.0"], ["c==1.0"]]


@pytest.mark.slow
def test_a_failure_that_ignores_the_releases_blames_none(compare, tmp_path):
    # Only the first run of the earlier releases passes.
    old, new = both("a", "b")
    mark = str(tmp_path / "mark")
    target = app(
        f"import a, os; assert a.version == 1 and not os.path.exists({mark!r}); os.mkdir({mark!r})"
    )
    result = compare([target, *old], [target, *new], "app")

    error = new_error(result)
    assert (error["evidence"], error["fixes"]) == ("observed", [])
    assert any("No mixture with the releases of old.lock" in note for note in result["notes"])


@pytest.mark.slow
def test_try_pins_keeps_the_pin_from_the_earlier_lock(compare):
    old, new = both("a", "b")
    target = app("import b; assert b.version == 1")
    error = new_error(compare([target, *old], [target, *new], "app", "--try-pins"))
    assert verified_pin(error) == ["b==1.0"]


def test_only_the_failure_that_the_old_lock_has_is_accepted(compare):
    old, new = both("a", "b")
    target = app("")
    Path("known.py").write_text("raise OSError('known')")
    Path("fresh.py").write_text("import b; assert b.version == 1")
    probes = ["--probe", "known.py", "--probe", "fresh.py"]
    result = compare([target, *old], [target, *new], "app", *probes)

    assert verified_pin(new_error(result)) == ["b==1.0"]
    assert result["verdict"] == "conflicts"
    assert compare([target, *old], [target, *new], "app", *probes[:2])["verdict"] == "clean"


@pytest.mark.slow
def test_a_removed_distribution_is_to_be_added_again(compare):
    target = app("import helper")
    old = [target, release("helper", 1), release("a", 1)]
    error = new_error(compare(old, [target, release("a", 2)], "app"))

    assert "helper was removed (1.0)" in error["message"]
    assert verified_pin(error) == ["helper==1.0"]
    assert "add helper==1.0 to the project's dependencies" in error["fixes"][0]["text"]


@pytest.mark.slow
def test_an_added_distribution_is_to_be_removed(compare):
    target = app("import importlib.util; assert not importlib.util.find_spec('extra')")
    new = [target, release("extra", 1), release("a", 2)]
    error = new_error(compare([target, release("a", 1)], new, "app"))

    assert "extra was added (1.0)" in error["message"]
    [fix] = error["fixes"]
    assert "remove extra from the project's dependencies" in fix["text"]
    assert fix["status"] == "verified"


@pytest.mark.slow
def test_an_added_target_that_fails_is_named_and_gets_no_pin(compare):
    new = [app(""), release("extra", 1, "raise OSError"), release("a", 2)]
    result = compare([app(""), release("a", 1)], new, "app", "extra")

    assert new_error(result)["fixes"] == []
    assert any("import extra: extra was added (1.0)" in note for note in result["notes"])


def test_a_job_that_passes_makes_one_environment(compare, environments):
    result = compare([app(""), release("a", 2)], [app(""), release("a", 1), release("b", 1)], "app")
    assert result["verdict"] == "clean"
    assert releases(result) == {"a": ("2.0", "1.0"), "b": (None, "1.0")}
    assert len(environments) == 1


@pytest.mark.slow
def test_an_installed_environment_with_the_users_own_project(lab, lock, reported):
    target = app("import b; assert b.version == 1")
    old, new = both("a", "b")
    lock("old/pylock.toml", old)
    environment = lab.environment(target, *new, release("pip", 1))
    info = site_packages(environment) / "app-1.0.dist-info"
    (info / "direct_url.json").write_text(json.dumps({"url": "file:///app", "dir_info": {}}))
    result = reported("check", "app", environment, "--baseline", "old/pylock.toml")

    assert verified_pin(new_error(result)) == ["b==1.0"]
    assert releases(result).keys() == {"a", "b"}
    scanned = reported("scan", "app", environment, "--baseline", "old/pylock.toml")
    assert releases(scanned) == releases(result)


def test_an_old_release_with_a_wrong_hash_is_not_run(lock, reported):
    lock("old.lock", [app("")])
    lock("pylock.toml", [release("app", 2, "raise OSError")])
    Path("old.lock").write_text(Path("old.lock").read_text().replace('sha256 = "', 'sha256 = "0'))
    result = reported("check", "app", "pylock.toml", "--baseline", "old.lock")

    assert new_error(result)["evidence"] == "observed"
    assert "Nothing was compared with the baseline old.lock" in result["untested"][0]


@pytest.mark.slow
def test_scan_lists_the_releases_and_fails_only_for_new_findings(lab, compare, cli):
    first, second = split_pair(lab)
    old, new = both(*MANY[:8])
    result = compare([first, *old], [first, second, *new], "--fail-on=warning", command="scan")
    assert releases(result) == {
        second.name: (None, "1.0"),
        **dict.fromkeys(MANY[:8], ("1.0", "2.0")),
    }

    command = ["scan", "pylock.toml", "--fail-on=warning", "--baseline"]
    text = cli(*command, "old.lock")
    assert text.status == 1
    assert "releases changed" in text.out
    assert "upgraded" not in text.out
    for name in ("markdown", "html", "sarif", "github"):
        assert "was upgraded from 1.0 to 2.0" in cli(*command, "old.lock", "--format", name).out
    assert cli(*command, "pylock.toml").status == 0


@pytest.mark.parametrize("old_name", ["old.lock", pytest.param("old/uv.lock", marks=EXHAUSTIVE)])
def test_a_uv_lock_from_git_is_read_with_the_projects_groups(lab, reported, old_name):
    for package in [*both("a", "tool")[0], *both("a", "tool")[1]]:
        wheel_in(Path("../wheels"), lab, package)

    def make_lock(version):
        Path("pyproject.toml").write_text(
            f"[project]\nname = 'mine'\nversion = '1'\ndependencies = ['a=={version}']\n"
            f"[dependency-groups]\nlint = ['tool=={version}']\n"
            "[tool.uv]\ndefault-groups = ['lint']\nno-index = true\nfind-links = ['../wheels']\n"
        )
        subprocess.run([find_uv_bin(), "lock", "-q", "--python", sys.executable], check=True)

    make_lock(1)
    os.mkdir("old")
    shutil.copy("uv.lock", old_name)
    make_lock(2)
    for command in (["scan"], ["check", "a"]):
        arguments = [*command, "uv.lock", "--baseline", old_name]
        assert releases(reported(*arguments)) == {"a": ("1.0", "2.0"), "tool": ("1.0", "2.0")}
        assert releases(reported(*arguments, "--no-dev")) == {"a": ("1.0", "2.0")}


@pytest.mark.parametrize(
    "text",
    [
        "a==1.0\n",
        "[[package]]\nname = 'a'\nversion = '1.0'\ngroups = ['main']\n[metadata]\n",
        "[metadata]\nlock_version = '4.5.0'\ngroups = ['default']\n"
        "[[package]]\nname = 'a'\nversion = '1.0'\ngroups = ['default']",
    ],
    ids=["requirements", "poetry", "pdm"],
)
def test_the_kind_of_file_is_told_by_its_contents(lab, reported, monkeypatch, text):
    monkeypatch.setenv("UV_FIND_LINKS", str(Path("wheels").absolute()))
    for version in (1, 2):
        wheel_in(Path("wheels"), lab, release("a", version))
    Path("requirements.txt").write_text("a==2.0")
    Path("before").write_text(text)
    result = reported("check", "a", "requirements.txt", "--baseline", "before")
    assert releases(result) == {"a": ("1.0", "2.0")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("fatal error in git\n", "is not a report in JSON, a lock file or a requirements file"),
        ("version = 1\n[[package]]\n<<<<<<< HEAD\n", "is not valid TOML"),
        ("[project]\nname = 'mine'\n", "is a pyproject.toml"),
    ],
)
def test_a_file_that_is_no_baseline_is_refused(cli, text, message):
    Path("old.lock").write_text(text)
    result = cli("scan", "--baseline", "old.lock")
    assert result.status == 2
    assert f"the baseline old.lock {message}" in result.err


@pytest.mark.slow
def test_scan_compares_two_locks_in_a_root(lab, lock, reported):
    root = GlibcRoot(lab)
    lock("old.lock", [release("a", 1)])
    lock("pylock.toml", [release("a", 2)])
    result = reported("scan", "pylock.toml", "--root", root, "--baseline", "old.lock")
    assert releases(result) == {"a": ("1.0", "2.0")}

    # With no file, the new side is what the root has installed.
    version = "{}.{}".format(*sys.version_info)
    root.add(f"/usr/bin/python{version}", root.at("/opener"))
    root.add(f"/usr/lib/python{version}/encodings/__init__.py", b"")
    for name, data in release("a", 3).members().items():
        root.add(f"/usr/lib/python{version}/site-packages/{name}", data)
    os.remove("pylock.toml")
    result = reported("scan", "--root", root, "--baseline", "old.lock")
    assert releases(result) == {"a": ("1.0", "3.0")}


def test_fix_takes_the_pin_from_where_the_earlier_lock_says(lock, cli):
    old, new = both("a", "b")
    target = app("import b; assert b.version == 1")
    lock("old.lock", [target, *old])
    lock("pylock.toml", [target, *new])
    arguments = ["app", "pylock.toml", "--wheel-dir", "out", "--baseline"]

    assert "b==1.0" in cli("fix", *arguments, "old.lock").out
    assert cli("fix", *arguments, "pylock.toml").status == 0
