"""`scan --platform` and `--python-version` choose the wheels and the markers of another machine."""

import hashlib
import shutil
from pathlib import Path

import pytest

import wheelguard
from tests.support.lab import module
from wheelguard.environment.destination import Destination
from wheelguard.environment.wheels import parse_wheel_path
from wheelguard.imports.statements import module_level_imports

slow = pytest.mark.slow
TAGS = {
    "win_amd64": ("Windows", "AMD64", "on-windows"),
    "macosx_14_0_arm64": ("macOS 14.0", "arm64", "on-macos"),
    "manylinux_2_28_aarch64": ("glibc 2.28", "aarch64", "on-arm"),
}
MARKERS = {
    "everywhere": "python_version == '3.19'",
    "on-windows": "os_name == 'nt' and platform_machine == 'AMD64'",
    "on-macos": "sys_platform == 'darwin' and platform_machine == 'arm64'",
    "on-arm": "platform_system == 'Linux' and platform_machine == 'aarch64'",
}


@pytest.fixture
def index(lab, monkeypatch):
    folder = Path("index").absolute()
    folder.mkdir()
    for tag, (*_, name) in TAGS.items():
        shutil.copy(lab.wheel(module(name, ""), "py3-none-any"), folder)
        shutil.copy(lab.wheel(module("everywhere", ""), f"cp319-cp319-{tag}"), folder)
    monkeypatch.setenv("UV_FIND_LINKS", str(folder))
    return folder


def requirements(index):
    lines = (f"{name}; {marker}\n" for name, marker in MARKERS.items())
    return "requirements.txt", "--no-index\n" + "".join(lines)


def pylock(index):
    text = 'lock-version = "1.0"\ncreated-by = "hand"\nrequires-python = ">=3.19"\n'
    for name, marker in MARKERS.items():
        text += f'[[packages]]\nname = "{name}"\nversion = "1.0"\nmarker = "{marker}"\n'
        for wheel in index.glob(f"{name.replace('-', '_')}-*"):
            digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
            text += f'[[packages.wheels]]\npath = "{wheel}"\nhashes = {{sha256 = "{digest}"}}\n'
    return "pylock.toml", text


def poetry_lock(index):
    entry = '[[package]]\nname = "{}"\nversion = "1.0"\ngroups = ["main"]\nmarkers = "{}"\n'
    text = "".join(entry.format(*item) for item in MARKERS.items())
    return "poetry.lock", f'{text}[metadata]\nlock-version = "2.1"\npython-versions = ">=3.19"\n'


@pytest.mark.parametrize(
    ("kind", "tag"),
    [
        (pylock, "win_amd64"),
        pytest.param(poetry_lock, "macosx_14_0_arm64", marks=slow),
        pytest.param(requirements, "manylinux_2_28_aarch64", marks=slow),
    ],
)
def test_a_file_gives_the_packages_of_that_machine(index, reported, kind, tag):
    name, text = kind(index)
    Path(name).write_text(text)

    result = reported("scan", name, "--platform", tag, "--python-version", "3.19")

    host = result["host"]
    libc, machine, own = TAGS[tag]
    assert [dist["name"] for dist in result["distributions"]] == ["everywhere", own]
    assert (host["python"], host["libc"], host["machine"]) == ("3.19", libc, machine)
    assert result["source"].endswith(f"for Python 3.19 on {tag}.")


@slow
def test_a_package_with_no_wheel_for_the_machine_is_skipped(index):
    Path("requirements.txt").write_text("--no-index\neverywhere\non-macos\n")

    report = wheelguard.scan(
        "requirements.txt", platform="macosx_13_0_arm64", python_version="3.19"
    )

    [skipped] = report.skipped
    assert skipped.file == "everywhere"
    assert "no wheel for Python 3.19 on macosx_13_0_arm64" in skipped.reason


def test_of_a_folder_only_the_fitting_wheels_are_taken(index, reported):
    result = reported("scan", index, "--platform", "win_amd64")

    assert {dist["platform"] for dist in result["distributions"]} == {"any", "win_amd64"}
    assert [skipped["reason"] for skipped in result["skipped"]] == [
        "it is not a wheel for win_amd64"
    ] * 2


@pytest.mark.parametrize(
    ("tag", "wheel", "is_taken"),
    [
        ("macosx_14_0_arm64", "cp39-abi3-macosx_10_9_universal2", True),
        ("macosx_14_0_arm64", "cp312-cp312-macosx_15_0_arm64", False),
        ("macosx_14_0_arm64", "cp312-cp312-macosx_11_0_x86_64", False),
        ("manylinux_2_28_x86_64", "cp312-cp312-manylinux2014_x86_64", True),
        ("manylinux2014_x86_64", "cp312-cp312-manylinux_2_28_x86_64", False),
        ("manylinux_2_28_x86_64", "cp312-cp312-musllinux_1_2_x86_64", False),
        ("win32", "cp311-cp311-win32", False),
    ],
)
def test_which_wheels_a_machine_takes(tag, wheel, is_taken):
    assert Destination(tag, "3.12").takes(parse_wheel_path(Path(f"a-1-{wheel}.whl"))) is is_taken


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--platform", "windows"], "Use a tag such as win_amd64"),
        (["--platform", "macosx_14_0_universal2"], "Use a tag such as"),
        (["--python-version", "312"], "such as 3.12"),
        (["numpy", "--platform", "win_amd64"], "needs a lock file"),
        (["pylock.toml", "--python-version", "3.12"], "but --python-version is 3.12"),
    ],
)
def test_wrong_usage_is_explained(cli, tmp_path, arguments, message):
    if "pylock.toml" in arguments:
        Path("pylock.toml").write_text(pylock(tmp_path)[1])

    result = cli("scan", *arguments)

    assert result.status == 2
    assert message in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("system", "expected"),
    [("linux", "posix other"), ("windows", "windows"), ("macos", "mac posix other")],
)
def test_only_the_systems_own_branches_are_imported(system, expected):
    source = (
        b"if sys.platform == 'win32':\n    import windows\n"
        b"if platform.system() == 'Darwin':\n    import mac\n"
        b"if os.name == 'posix':\n    import posix\n"
        b"if sys.platform != 'win32':\n    import other\n"
    )

    assert [found.module for found in module_level_imports(source, system)] == expected.split()
