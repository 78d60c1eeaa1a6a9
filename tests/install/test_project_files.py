"""Each kind of lock file or pyproject.toml gives the packages that its tool would install."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import wheelguard
from tests.support.index import Index, skipped, targets
from tests.support.lab import Package
from tests.support.sampling import sampled

PROJECT = '[project]\nname = "my-app"\nversion = "1"\n'


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return Index(tmp_path_factory.mktemp("index"))


@pytest.fixture
def project(index):
    """Write a pyproject.toml whose only index is a folder, named by a relative path."""

    def write(text, folder="."):
        Path(folder).mkdir(exist_ok=True)
        links = os.path.relpath(index.folder, folder)
        settings = f'\n[tool.uv]\nno-index = true\nfind-links = ["{links}"]\n'
        Path(folder, "pyproject.toml").write_text(text + settings)

    return write


def snapshot():
    """Return the modification time of everything in the working folder."""
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


def versions(result):
    return {dist["name"]: dist["version"] for dist in result["distributions"]}


def simple_index(folder, wheel):
    """Make an index that offers one wheel, and return the index's URL."""
    name, _, _ = wheel.name.partition("-")
    page = folder / name / "index.html"
    page.parent.mkdir(parents=True)
    page.write_text(f'<a href="{wheel.as_uri()}">{wheel.name}</a>')
    return folder.as_uri()


def index_for_each_version(lab, package, folder, offered):
    """Make a separate index for each version of a package, and return the URLs by version."""
    urls = {}
    for version in offered:
        package.version = version
        urls[version] = simple_index(folder / version, lab.wheel(package))
    return urls


def run_uv_lock():
    subprocess.run([find_uv_bin(), "lock", "-q", "-p", sys.executable], check=True)


WINDOWS_REQUIREMENT = "\"windows; sys_platform == 'win32'\""
DECLARED = f"""{PROJECT}dependencies = ["old", {WINDOWS_REQUIREMENT}]
[project.optional-dependencies]
Video_Tools = ["new"]
all = ["my_app[video-tools]"]
[dependency-groups]
inner = ["new"]
outer = [{{include-group = "inner"}}]
"""
POETRY_DECLARED = """[tool.poetry]
name = "my-app"
[tool.poetry.dependencies]
python = "^3.8"
old = "^1.0"
new = {version = "~1", optional = true}
windows = {version = "*", platform = "win32"}
[tool.poetry.extras]
all = ["new"]
[tool.poetry.group.outer]
optional = true
dependencies = {new = "1.0"}
"""


ONLY_ON_WINDOWS = """'sys_platform == "win32"'"""


def locked(index, name, more=""):
    """Return a package's table for a poetry.lock or a pdm.lock."""
    digest = f'{{file = "{index.wheel(name).name}", hash = "sha256:{index.digest(name)}"}}'
    return f'[[package]]\nname = "{name}"\nversion = "1.0"\nfiles = [{digest}]\n{more}\n'


def locked_packages(index, group_keys, *, is_old_format):
    """Return the tables of several packages. Old formats lack the keys for groups and markers."""
    if is_old_format:
        return "".join(locked(index, name) for name in group_keys)
    return "".join(locked(index, name, keys) for name, keys in group_keys.items())


def write_pylock(index):
    text = (
        'lock-version = "1.0"\ncreated-by = "hand"\nextras = ["all"]\n'
        'dependency-groups = ["outer"]\ndefault-groups = ["default"]\n'
    )
    markers = {
        "old": "'default' in dependency_groups",
        "new": "'all' in extras or 'outer' in dependency_groups",
    }
    for name, marker in markers.items():
        wheel = f'{{path = "{index.wheel(name)}", hashes = {{sha256 = "{index.digest(name)}"}}}}'
        text += f'[[packages]]\nname = "{name}"\nmarker = "{marker}"\nwheels = [{wheel}]\n'
    Path("pylock.toml").write_text(text)


def write_poetry_lock(index, *, is_old_format):
    group_keys = {
        "old": 'groups = ["main"]',
        "new": """groups = ["main", "outer"]\nmarkers = {main = 'extra == "all"'}""",
        "windows": f'groups = ["main"]\nmarkers = {ONLY_ON_WINDOWS}',
    }
    packages = locked_packages(index, group_keys, is_old_format=is_old_format)
    Path("poetry.lock").write_text(f'{packages}[extras]\nall = ["new"]\n[metadata]\n')


def write_pdm_lock(index, *, is_old_format):
    group_keys = {
        "old": 'groups = ["default"]',
        "new": 'groups = ["all", "video-tools"]',
        "windows": f'groups = ["default"]\nmarker = {ONLY_ON_WINDOWS}',
    }
    packages = locked_packages(index, group_keys, is_old_format=is_old_format)
    Path("pdm.lock").write_text(f'[metadata]\ngroups = ["all", "video-tools"]\n{packages}')


def write_files(kind, index, project):
    """Write a project of some kind, in which `new` is in the extra `all` and in a group."""
    match kind:
        case "uv":
            project(DECLARED.replace(f", {WINDOWS_REQUIREMENT}", ""))
            run_uv_lock()
        case "pylock":
            project(DECLARED)
            write_pylock(index)
        case "poetry" | "poetry-1":
            project(POETRY_DECLARED)
            write_poetry_lock(index, is_old_format=kind == "poetry-1")
        case "pdm" | "pdm-old":
            # The lock has only the extras, so the groups go into a table that nothing reads.
            project(DECLARED.replace("[dependency-groups]", "[project.unused]"))
            write_pdm_lock(index, is_old_format=kind == "pdm-old")
        case "pyproject":
            project(DECLARED)
        case "poetry-declared":
            project(POETRY_DECLARED)


KINDS = ["uv", "pylock", "poetry", "poetry-1", "pyproject", "poetry-declared"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", sampled(KINDS, 2))
def test_extras_and_groups_of_each_kind_of_file(lab, index, project, reported, cli, kind):
    write_files(kind, index, project)
    Path(".venv").symlink_to(lab.environment())  # some tools leave an empty one
    before = snapshot()
    result = reported("scan")
    assert (result.status, targets(result), skipped(result)) == (0, ["old"], {})
    assert result["host"]["interpreter"].endswith("/.venv/bin/python")
    assert reported("scan", "--extra", "ALL").errors == ["split-library"]
    assert wheelguard.check(groups="outer", diagnose=False).findings[0].rule == "split-library"
    assert "nope" in cli("scan", "--extra=nope").err
    assert snapshot() == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", sampled(["pdm", "pdm-old"], 1))
def test_pdm_installs_every_locked_group(index, project, reported, cli, kind):
    write_files(kind, index, project)
    result = reported("scan")
    assert (targets(result), result.errors) == (["new", "old"], ["split-library"])
    assert "nope" in cli("scan", "--extra=nope").err


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["uv", "pylock", "poetry", "pdm", "pyproject"])
def test_any_letter_case_and_another_folder(index, project, reported, monkeypatch, kind):
    write_files(kind, index, project)
    for file in Path().iterdir():
        if kind != "uv" or file.suffix == ".lock":
            file.rename(file.name.upper())
    monkeypatch.setenv("UV_FIND_LINKS", str(index.folder))
    monkeypatch.chdir("..")
    result = reported("scan", "cwd", "--extra=all")
    assert result.errors == ["split-library"]
    assert result["inputs"][0].startswith(f"cwd/{kind.upper()}.")


@pytest.mark.slow
def test_a_lock_holds_versions_and_hashes(index, project, reported, cli):
    project(f'{PROJECT}dependencies = ["pure"]')
    assert versions(reported("scan")) == {"pure": "2.0"}
    text = locked(index, "pure", "[metadata]")
    Path("poetry.lock").write_text(text)
    assert versions(reported("scan")) == {"pure": "1.0"}
    Path("poetry.lock").write_text(text.replace(index.digest("pure"), "0" * 64))
    assert "Hash mismatch" in cli("scan").err


@pytest.mark.slow
def test_what_the_installer_would_do_otherwise_is_counted(index, project, reported):
    project(f'{PROJECT}dependencies = ["pure", "old"]')
    with Path("pyproject.toml").open("a") as file:
        file.write('[tool.pdm.resolution.overrides]\npure = "1.0"')
    assert "tool.pdm.resolution was NOT applied" in reported("scan")["untested"][0]
    project(f'{PROJECT}dependencies = ["pure", "old"]')
    Path("poetry.lock").write_text(locked(index, "pure", "[metadata]"))
    assert "out of date, so old was NOT checked" in reported("scan")["untested"][0]


@pytest.mark.slow
def test_poetrys_primary_source_replaces_the_public_index(lab, reported, tmp_path):
    package = lab.native("mine", "int f;")
    urls = index_for_each_version(lab, package, tmp_path, ["1.0", "2.0"])
    Path("uv.toml").write_text(f'index-url = "{urls["2.0"]}"')
    Path("pyproject.toml").write_text(
        '[tool.poetry.dependencies]\nmine = ">=1 || 0.5"\n'
        f'[[tool.poetry.source]]\nname = "own"\nurl = "{urls["1.0"]}"\n'
    )
    assert versions(reported("scan")) == {"mine": "1.0"}


@pytest.mark.slow
def test_a_workspace_member_takes_its_own_packages(index, project, reported):
    members = '[tool.uv.workspace]\nmembers = ["part"]\n'
    project(f'{PROJECT}dependencies = ["old"]\n{members}')
    Path("part").mkdir()
    Path("part/pyproject.toml").write_text(
        '[project]\nname = "part"\nversion = "1"\ndependencies = ["new"]'
    )
    run_uv_lock()
    assert targets(reported("scan", ".")) == ["old"]
    assert targets(reported("scan", "part")) == ["new"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "header", "pip_header"),
    [("pyproject.toml", "[tool.uv]", "[tool.uv.pip]"), ("uv.toml", "", "[pip]")],
    ids=["pyproject.toml", "uv.toml"],
)
def test_only_index_settings_reach_a_scratch_install(index, reported, file, header, pip_header):
    keys = f'no-index = true\nfind-links = ["{index.folder}"]\noverride-dependencies = ["old==7"]'
    Path(file).write_text(f'{header}\n{keys}\n{pip_header}\ntarget = "here"\n')
    assert versions(reported("check", "old", "--with=old"))["old"] == "1.0"
    assert os.listdir() == [file]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["scan", "check"])
def test_pip_takes_the_best_version_of_all_indexes(lab, reported, tmp_path, command):
    package = lab.native("mine", "int f(void) { return 1; }")
    urls = index_for_each_version(lab, package, tmp_path, ["1.0", "2.0", "3.0rc1"])
    options = f"-i {urls['2.0']} --extra-index-url={urls['1.0']} --extra-index-url {urls['3.0rc1']}"
    for more, version in (("", "2.0"), (" --pre", "3.0rc1")):
        Path("Needs.TXT").write_text(f"--index-url file:///replaced\n{options}{more}\nmine\n")
        assert versions(reported(command, "Needs.TXT")) == {"mine": version}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["uv", "poetry", "poetry.lock"])
def test_a_package_comes_from_the_index_that_it_is_tied_to(lab, project, reported, tmp_path, kind):
    own = Package("old", lab.native("old", "int f(void) { return 1; }").files, version="0.5")
    url = simple_index(tmp_path / "own", lab.wheel(own))
    texts = {
        "uv": f'{PROJECT}dependencies = ["old"]\n[tool.uv.sources]\nold = {{index = "own"}}\n'
        f'[[tool.uv.index]]\nname = "own"\nurl = "{url}"\nexplicit = true\n',
        "poetry": '[tool.poetry.dependencies]\nold = {version = "*", source = "own"}\n'
        f'[[tool.poetry.source]]\nname = "own"\nurl = "{url}"\npriority = "explicit"\n',
        "poetry.lock": '[metadata]\n[[package]]\nname = "old"\nversion = "0.5"\n'
        f'source = {{type = "legacy", url = "{url}", reference = "own"}}',
    }
    file = "poetry.lock" if kind == "poetry.lock" else "pyproject.toml"
    Path(file).write_text(texts[kind])
    assert versions(reported("scan")) == {"old": "0.5"}


@pytest.mark.slow
def test_a_folder_of_source_code_is_built_in_a_copy(index, reported):
    Path("pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    Path("backend.py").write_text(
        "import os, shutil\n"
        "def build_editable(folder, *_, **__):\n"
        "    os.mkdir('src/build')\n"
        "    open('../VERSION').close()\n"
        f"    return os.path.basename(shutil.copy({str(index.wheel('new'))!r}, folder))\n"
    )
    Path("../VERSION").touch()
    Path("code").mkdir()
    Path("src").symlink_to(Path("code").absolute())
    file = index.requirements("-e .", "old")
    before = snapshot()
    assert reported("check", file, "--no-diagnose").errors == ["split-library"]
    assert snapshot() == before


@pytest.mark.slow
def test_the_python_fits_the_project(project, reported, cli):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    if not (shutil.which("python3.9") or any(pyenv.glob("versions/3.9.*"))):
        pytest.skip("needs Python 3.9")
    project(f'{PROJECT}requires-python = ">=3.9,<3.10"\ndependencies = ["old"]')
    assert reported("scan")["host"]["python"].startswith("3.9.")
    assert "needs Python >=3.9,<3.10" in cli("scan", ".", "--python", sys.executable).err


def test_a_bad_version_of_python_is_blamed_on_its_own_file(cli):
    Path("requirements.txt").touch()
    Path("pyproject.toml").write_text(f'{PROJECT}requires-python = ">=3.x"')
    result = cli("scan", "-r", "requirements.txt", "-r", "pyproject.toml")
    assert "pyproject.toml has a value that is not valid" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["UV_DEFAULT_INDEX", "UV_INDEX_URL"])
def test_a_files_index_comes_before_a_variable(lab, reported, tmp_path, monkeypatch, variable):
    urls = index_for_each_version(lab, lab.native("mine", "int f;"), tmp_path, ["1.0", "2.0"])
    monkeypatch.setenv(variable, urls["2.0"])
    Path("requirements.txt").write_text(f"--index-url {urls['1.0']}\nmine\n")

    assert versions(reported("scan", "requirements.txt")) == {"mine": "1.0"}
