"""`--try-pins` finds the smallest move that ends a failure, with no rule to explain it."""

import shlex
import shutil
import socket
import time
from pathlib import Path

import pytest

from tests.support.lab import Package, opens, site_packages

slow = pytest.mark.slow
exhaustive = pytest.mark.exhaustive
GOOD, BAD = "answer = 42", ""


def release(name, version, source, *requires):
    return Package(name, {f"{name}/__init__.py": source}, version, list(requires))


def app(version="1.0", source="import core; core.answer", requires=("core",)):
    return release("app", version, source, *requires)


def cores(good, bad):
    sources = dict.fromkeys(good, GOOD) | dict.fromkeys(bad, BAD)
    return [release("core", f"{number}.0", source) for number, source in sources.items()]


@pytest.fixture
def publish(lab, tmp_path, monkeypatch):
    folder = tmp_path / "index"
    folder.mkdir()
    monkeypatch.setenv("UV_FIND_LINKS", str(folder))
    monkeypatch.setenv("UV_NO_INDEX", "1")

    def add(*packages):
        for package in packages:
            shutil.move(lab.wheel(package), folder)
        return folder

    return add


@pytest.fixture
def error_of(lab, reported):
    def run(*installed, targets=("app",), options=()):
        python = lab.environment(*installed)
        result = reported("check", *targets, "--python", python, "--try-pins", *options)
        [error] = result.findings("error")
        return error

    return run


def pins_of(error):
    [fix] = [fix for fix in error["fixes"] if fix["kind"] == "pin"]
    assert fix["status"] == "verified"
    return fix["apply"]["requirements"]


def requiring(*dependencies, more=""):
    text = f'[project]\nname = "mine"\nversion = "0"\ndependencies = {list(dependencies)}\n'
    Path("pyproject.toml").write_text(text + more)


@slow
def test_bisection_finds_the_first_bad_release(publish, error_of):
    publish(*cores(range(1, 8), range(8, 21)))
    error = error_of(app(), release("core", "20.0", BAD))

    assert (error["rule"], error["evidence"]) == ("version-mismatch", "proven")
    assert set(error["distributions"]) == {"app", "core"}
    assert pins_of(error) == ["core==7.0"]
    assert "core 8.0 is the first bad release" in error["message"]


@slow
def test_an_upgrade_comes_before_a_downgrade(publish, error_of):
    publish(*cores([1], [2]), app("2.0"), app("3.0", ""), app("4.0", ""))
    error = error_of(app(), release("core", "2.0", BAD))

    assert pins_of(error) == ["app==3.0"]
    assert set(error["distributions"]) == {"app", "core"}


@slow
def test_a_small_downgrade_comes_before_a_new_major_version(publish, error_of):
    publish(release("core", "1.1", GOOD), release("core", "1.2", BAD), app("2.0", ""))

    assert pins_of(error_of(app(), release("core", "1.2", BAD))) == ["core==1.1"]


@slow
def test_the_projects_requirements_are_kept(publish, error_of):
    publish(*cores([1], [2]), app("2.0", ""))
    requiring("app==1.0")

    assert pins_of(error_of(app(), release("core", "2.0", BAD))) == ["core==1.0"]


@slow
@exhaustive
@pytest.mark.parametrize("key", ["constraint-dependencies", "override-dependencies"])
def test_a_cure_outside_the_requirements_is_no_pin(publish, error_of, key):
    publish(*cores([1], [2]))
    requiring("app", more=f'[tool.uv]\n{key} = ["core>=2"]\n')
    error = error_of(app(), release("core", "2.0", BAD))

    [fix] = error["fixes"]
    assert (error["evidence"], fix["status"], fix.get("apply")) == ("proven", "untested", None)
    assert "change your requirement core>=2" in fix["text"]


@slow
@exhaustive
def test_a_move_that_the_other_packages_allow_comes_first(publish, error_of):
    publish(*cores([1], [2]), app("2.0", ""))
    other = release("other", "1.0", "", "app<2")

    assert pins_of(error_of(app(), release("core", "2.0", BAD), other)) == ["core==1.0"]


@slow
@exhaustive
def test_what_a_release_requires_is_installed_and_not_pinned(publish, error_of):
    needy = release("core", "1.0", "from helper import answer", "middle[all]")
    middle = release("middle", "1.0", "", "helper<2; extra == 'all'")
    publish(needy, middle, release("helper", "1.0", GOOD), release("helper", "2.0", BAD))

    assert pins_of(error_of(app(), release("core", "2.0", BAD))) == ["core==1.0"]


@slow
@exhaustive
def test_two_releases_that_must_both_move(publish, error_of):
    both = app(source="import core, more\ncore.answer\nmore.answer", requires=["core", "more"])
    publish(*cores([1], [2]), release("more", "1.0", GOOD))
    error = error_of(both, release("core", "2.0", BAD), release("more", "2.0", BAD))

    assert sorted(pins_of(error)) == ["core==1.0", "more==1.0"]


@slow
@exhaustive
def test_good_releases_between_two_failures(publish, error_of):
    ancient = [release("core", f"{number}.0", "1 / 0") for number in range(1, 9)]
    publish(*ancient, *cores([9], range(10, 21)))

    assert pins_of(error_of(app(), release("core", "20.0", BAD))) == ["core==9.0"]


@slow
@exhaustive
def test_one_bad_release_under_two_packages(lab, publish, reported):
    publish(*cores([1], [2]))
    second = release("second", "1.0", "import core; core.answer", "core")
    python = lab.environment(app(), second, release("core", "2.0", BAD))
    errors = reported("check", "app", "second", "--python", python, "--try-pins").findings("error")

    assert [pins_of(error) for error in errors] == [["core==1.0"]] * 2


@slow
@exhaustive
def test_a_damaged_file_gets_a_reinstall(lab, publish, reported):
    publish(*cores([1, 2], []))
    python = lab.environment(app(), release("core", "2.0", GOOD))
    (site_packages(python) / "core/__init__.py").write_text(BAD)
    [error] = reported("check", "app", "--python", python, "--try-pins").findings("error")

    assert error["rule"] != "version-mismatch"
    assert [(fix["kind"], fix["status"]) for fix in error["fixes"]] == [("reinstall", "verified")]


@slow
def test_the_index_of_a_requirements_file_is_used(publish, reported, monkeypatch):
    folder = publish(app(), *cores([1, 2], [3]))
    monkeypatch.delenv("UV_FIND_LINKS")
    Path("requirements.txt").write_text(f"--find-links {folder}\napp\ncore!=2.0\n")
    [error] = reported("check", "app", "-r", "requirements.txt", "--try-pins").findings("error")

    assert pins_of(error) == ["core==1.0"]
    assert "first bad release" not in error["message"]  # 2.0 has not run


@slow
def test_the_budget_ends_a_download(lab, reported, monkeypatch):
    python = lab.environment(app(), release("core", "2.0", BAD))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.delenv("UV_OFFLINE")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{silent.getsockname()[1]}")
        start = time.monotonic()
        result = reported("check", "app", "--python", python, "--try-pins", "--budget=4")

    assert time.monotonic() - start < 25
    assert any("stopped at its budget" in note for note in result["notes"])


@slow
@pytest.mark.parametrize("command", ["check", "run"])
def test_the_printed_command_finds_the_pin(lab, publish, reported, command):
    publish(*cores([1], [2]))
    lazy = app(source="import core\ndef work(): return core.answer")
    python = lab.environment(lazy, release("core", "2.0", BAD)) / "bin/python"
    Path("main.py").write_text("import app; app.work()")
    if command == "check":
        result = reported("check", "app", "--python", python, "--probe", "main.py")
    else:
        result = reported("run", after=["--", python, "main.py"])
    [error] = result.findings("error")

    program, *words = shlex.split(error["message"].splitlines()[-1])
    assert (program, words[0], words[-1]) == ("wheelguard", "check", "--try-pins")
    [error] = reported(*words).findings("error")
    assert pins_of(error) == ["core==1.0"]


def test_scan_prints_the_command_too(lab, reported):
    library = lab.compile("libcore_cpu.so", "int core_old(void) { return 0; }")
    loads = opens(library.name)
    core = Package("core", {"core/__init__.py": loads, "core/libcore_cpu.so": library})
    source = "int core_new(void); int use(void) { return core_new(); }"
    own = lab.compile("libapp.so", source, library)
    files = {"app/__init__.py": f"import core\n{opens(own.name)}", "app/libapp.so": own}
    python = lab.environment(Package("app", files, requires=["core"]), core)

    [error] = reported("scan", "app", "--python", python).findings("error", "version-mismatch")

    words = shlex.split(error["message"].splitlines()[-1])
    assert words == ["wheelguard", "check", "app", "--python", str(python), "--try-pins"]


@slow
@exhaustive
def test_no_release_after_the_projects_date_is_taken(publish, error_of, monkeypatch):
    folder = publish(*cores([1, 3], [2]))
    links = []
    for wheel in folder.iterdir():
        year = 2020 + int(wheel.name.split("-")[1][0])
        time_of_upload = f'data-upload-time="{year}-01-01T00:00:00Z"'
        links.append(f'<a href="../{wheel.name}" {time_of_upload}>{wheel.name}</a>')
    (folder / "core").mkdir()
    (folder / "core/index.html").write_text("\n".join(links))
    monkeypatch.delenv("UV_FIND_LINKS")
    monkeypatch.delenv("UV_NO_INDEX")
    index = f'[[tool.uv.index]]\nurl = "{folder.as_uri()}"\ndefault = true\n'
    requiring("app", more=f'[tool.uv]\nexclude-newer = "2022-06-01T00:00:00Z"\n{index}')

    assert pins_of(error_of(app(), release("core", "2.0", BAD))) == ["core==1.0"]


@slow
def test_the_last_build_of_a_release_is_taken(lab, publish, error_of):
    folder = publish()
    for build, source in enumerate([BAD, GOOD]):
        wheel = lab.wheel(release("core", "1.0", source))
        shutil.move(wheel, folder / wheel.name.replace("-1.0-", f"-1.0-{build}-"))

    assert pins_of(error_of(app(), release("core", "2.0", BAD))) == ["core==1.0"]
