"""Writing a verified change into each kind of project. uv really locks and installs."""

import codecs
import errno
import functools
import http.server
import os
import platform
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.lab import Package
from wheelguard.actions.action import Hook
from wheelguard.commands.fix.apply import apply
from wheelguard.commands.fix.project.change import Change
from wheelguard.commands.fix.project.finding import find_project
from wheelguard.commands.fix.project.uv import UvProject
from wheelguard.commands.selection import Selection
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.guard.record import GuardFix
from wheelguard.guard.wheel import write_guard
from wheelguard.model import Host
from wheelguard.text import toml

HOST = Host("python", platform.python_version(), "glibc 2.36", platform.machine())
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'
PIN = {"base": "1.0"}
VERIFIED = {"top": "1.0", "base": "1.0", "other": "1.0"}


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def locked():
    return {entry["name"]: entry["version"] for entry in toml.load(Path("uv.lock"))["package"]}


def project(*files):
    return find_project(Selection(requirement_files=files), find_interpreter(None))


def applied(*files, verified=VERIFIED, **change):
    return apply(project(*files), Change(HOST, **change), Path("kept"), verified)


@pytest.fixture(autouse=True)
def offer(lab, monkeypatch):
    """`top` requires `base`, of which there are two releases."""
    folder = lab.folder / "index"
    folder.mkdir()
    monkeypatch.setenv("UV_FIND_LINKS", str(folder))
    monkeypatch.setenv("UV_PYTHON", sys.executable)

    def add(name, version, *requires):
        package = Package(name, {f"{name}.py": ""}, version=version, requires=list(requires))
        shutil.copy(lab.wheel(package, "py3-none-any"), folder)

    add("top", "1.0", "base")
    add("base", "1.0")
    add("base", "2.0")
    add("other", "1.0")
    return add


@pytest.fixture
def guard(lab):
    return write_guard([GuardFix("fix", (Hook("top", "pass"),), (), {})], lab.folder)


@pytest.mark.parametrize("has_lock", [True, False])
def test_uv_gets_a_constraint_and_keeps_the_rest(offer, has_lock):
    text = f"# mine\n{PROJECT}dependencies = ['top', 'other']  # two\n\n[tool.uv]\n# last\n"
    file = Path("pyproject.toml")
    file.write_text(text, "utf-8", newline="\r\n")
    file.chmod(0o640)
    if has_lock:
        uv("lock")
    offer("other", "2.0")

    result = applied(pins=PIN)

    expected = f'{text}constraint-dependencies = ["base==1.0"]\n'
    assert file.read_bytes() == expected.replace("\n", "\r\n").encode()
    assert file.stat().st_mode & 0o777 == 0o640
    assert locked() == {"app": "1", **VERIFIED}
    assert result.lock_changes == (["base 2.0 -> 1.0"] if has_lock else [])
    uv("lock", "--check")
    assert applied(pins=PIN).is_empty


def test_an_exact_version_moves_and_a_range_is_never_widened():
    file = Path("pyproject.toml")
    file.write_text(f"{PROJECT}dependencies = ['Base[x] == 2.0 ; os_name != \"none\"']\n[tool.uv]")
    result = applied(pins=PIN)
    assert "['Base[x]==1.0 ; os_name != \"none\"']" in file.read_text()
    assert "It now asks for 1.0" in result.remarks[0]

    file.write_text(f'{PROJECT}[dependency-groups]\ndev = ["base>=2"]\n')
    assert project().objection_to(PIN).startswith("pyproject.toml requires base>=2")


def test_a_pin_that_another_python_cannot_have_gets_a_marker(offer):
    offer("base", "1.5", "other\nRequires-Python: >=3.10")
    text = PROJECT.replace("3.10", "3.8")
    Path("pyproject.toml").write_text(f'{text}dependencies = ["top"]\n[tool.uv]\n')

    result = applied(pins={"base": "1.5"}, verified={**VERIFIED, "base": "1.5"})

    assert "The pins hold only for Python" in result.remarks[0]
    assert "base==1.5; python_version ==" in Path("pyproject.toml").read_text()


def test_an_unverified_change_of_the_lock_changes_nothing(offer, guard):
    offer("other", "2.0", "base>=2")
    Path("pyproject.toml").write_text(f'{PROJECT}dependencies = ["top", "other"]\n')
    uv("lock")
    before = snapshot()

    with pytest.raises(WheelguardError, match=r"would have other 1\.0, which was not verified"):
        applied(pins=PIN, wheels=[guard], verified={"top": "1.0", **PIN})
    assert snapshot() == before


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_an_interruption_changes_nothing(guard, monkeypatch, error):
    Path("pyproject.toml").write_text(f'{PROJECT}dependencies = ["top"]\n')
    uv("lock")
    before = snapshot()

    def break_off(*_):
        Path("uv.lock").write_text("half")
        raise error

    monkeypatch.setattr(UvProject, "lock", break_off)
    with pytest.raises(type(error)):
        applied(pins=PIN, wheels=[guard])
    assert snapshot() == before


def test_a_mirror_does_not_get_into_the_lock(lab, monkeypatch):
    for wheel in (lab.folder / "index").iterdir():
        for index in ("own", "mirror"):
            folder = lab.folder / "www" / index / wheel.name.partition("-")[0]
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(wheel, folder)
    Path("pyproject.toml").write_text(f'{PROJECT}dependencies = ["top"]\n')
    monkeypatch.delenv("UV_OFFLINE")
    monkeypatch.delenv("UV_FIND_LINKS")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=lab.folder / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        uv("lock", f"--default-index={address}/own")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{address}/mirror")
        applied(pins=PIN)
        server.shutdown()

    assert locked()["base"] == "1.0"
    assert "/mirror" not in Path("uv.lock").read_text()


def test_a_workspaces_constraint_is_in_its_root(guard, monkeypatch):
    Path("member").mkdir()
    Path("pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["member"]\n')
    Path("member/pyproject.toml").write_text(f'{PROJECT}dependencies = ["top"]\n')
    uv("lock")
    monkeypatch.chdir("member")

    applied("../uv.lock", pins=PIN, wheels=[guard])

    assert "wheelguard-guard==" in Path("pyproject.toml").read_text()
    settings = toml.load(Path("../pyproject.toml"))["tool"]["uv"]
    assert settings["constraint-dependencies"] == ["base==1.0"]
    assert settings["sources"]["wheelguard-guard"] == {"path": f"member/kept/{guard.name}"}


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
)
def test_pip_gets_its_pins_where_the_packages_are_listed(guard, mark, encoding):
    Path("requirements.txt").write_text("-r base.txt\n-c limits.txt")
    Path("limits.txt").write_text("# limits\n")
    Path("base.txt").write_bytes(mark + "top\r\nother>=1  # déjà\n".encode(encoding))
    change = {"pins": {**PIN, "other": "1.0"}, "wheels": [guard]}

    applied(**change)

    assert Path("base.txt").read_bytes() == mark + "top\r\nother==1.0  # déjà\n".encode(encoding)
    assert Path("limits.txt").read_text() == "# limits\nbase==1.0\n"
    assert Path("requirements.txt").read_text().endswith(f"limits.txt\n./kept/{guard.name}\n")
    assert applied(**change).is_empty

    applied(removes_guard=True)
    assert Path("requirements.txt").read_text() == "-r base.txt\n-c limits.txt\n"
    assert not os.listdir("kept")


def test_a_compiled_file_gets_new_hashes_and_its_input_the_pin(guard):
    Path("requirements.in").write_text("top\n")
    uv("pip", "compile", "requirements.in", "--generate-hashes", "-o", "requirements.txt")

    applied("requirements.in", pins=PIN, wheels=[guard])

    assert Path("requirements.in").read_text() == f"top\n./kept/{guard.name}\nbase==1.0\n"
    compiled = Path("requirements.txt").read_text()
    assert ("base==1.0 \\\n    --hash=" in compiled, "    # via top\n" in compiled) == (True, True)
    uv("pip", "install", "--require-hashes", "--target=packages", "-r", "requirements.txt")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('top = "^1"\n', 'top = "^1"\nbase = "1.0"\n'),
        ('Base = ">=1"  # why\n', 'Base = "1.0"  # why\n'),
        (
            'base = { version = "2.0", source = "s" }\n',
            'base = { version = "1.0", source = "s" }\n',
        ),
    ],
)
def test_the_edits_of_poetrys_own_table(old, new):
    start = '[tool.poetry.dependencies]\npython = "^3.10"\n'
    Path("pyproject.toml").write_text(start + old)

    [edit] = project().edits(Change(HOST, pins=PIN))

    assert edit.applied_to(start + old) == start + new
    assert bool(project().objection_to({"base": "0.5"})) == (">=1" in old)


@pytest.mark.parametrize(
    "layout",
    [
        '[project]\ndependencies = [\n  "top"  # no comma\n  # "base",\n]\n[tool.uv]\n',
        '[project]\ndependencies = ["top"]\n[tool]\nuv.package = false\nruff.fix = true\n',
        '[project]\ndependencies = ["top"]\n[tool.uv]\n\n# builds\n[build-system]\n',
    ],
)
def test_an_odd_layout_keeps_its_meaning_and_its_comments(guard, layout):
    Path("pyproject.toml").write_text(layout)
    text = layout
    for edit in project().edits(Change(HOST, wheels=[guard], pins=PIN)):
        text = edit.applied_to(text)

    data = toml.loads(text)
    assert len(data["project"]["dependencies"]) == 2
    assert {"sources", "constraint-dependencies"} <= data["tool"]["uv"].keys()
    assert text.count("#") == layout.count("#")
    assert ("# builds\n[build-system]" in text) == ("builds" in layout)


def test_poetry_pins_a_groups_dependency_in_that_group():
    Path("pyproject.toml").write_text('[tool.poetry.group.test.dependencies]\ntop = "*"\n')
    Path("poetry.lock").write_text(
        '[[package]]\nname = "base"\nversion = "2.0"\ngroups = ["test"]\n'
        '[metadata]\nlock-version = "2.1"\n'
    )

    [edit] = project().edits(Change(HOST, pins=PIN))

    assert edit.instruction().sentence.endswith("add to [tool.poetry.group.test.dependencies]")
