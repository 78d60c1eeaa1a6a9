"""A project as it is: its folder, its .venv, each kind of lock file, and its pyproject.toml."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import wheelguard
from tests.support.index import Index, skipped, targets
from tests.support.lab import Lab, Package, module
from tests.support.sampling import sampled
from tests.support.specimens import split_pair
from wheelguard.install.projects import poetry_syntax

PROJECT = '[project]\nname = "my-app"\nversion = "1"\n'
slow = pytest.mark.slow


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


def snapshot(folder="."):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


def versions(result):
    return {dist["name"]: dist["version"] for dist in result["distributions"]}


def simple_index(folder, *wheels):
    for wheel in wheels:
        (page := folder / wheel.name.partition("-")[0]).mkdir(parents=True, exist_ok=True)
        with (page / "index.html").open("a") as file:
            file.write(f'<a href="{wheel.as_uri()}">{wheel.name}</a>')
    return folder.as_uri()


@pytest.mark.parametrize("command", ["scan", "check"])
def test_a_bare_command_takes_the_projects_venv(lab, reported, monkeypatch, command):
    Path("pyproject.toml").write_text(PROJECT)
    Path(".venv").symlink_to(lab.environment(*split_pair(lab)))
    Path("src").mkdir()
    monkeypatch.chdir("src")
    result = reported(command, *["--no-diagnose"] * (command == "check"))
    assert result.errors == ["split-library"]
    assert "../.venv" in result["source"]


def test_folders_are_targets(lab, reported, cli):
    Path("mine").mkdir()
    Path("mine/.venv").symlink_to(lab.environment(*split_pair(lab)))
    Path("venv").symlink_to("mine/.venv")
    for target in ("mine", "mine/", "mine/.venv", "venv", "venv/bin/python"):
        assert reported("scan", target).errors == ["split-library"]
    assert targets(reported("scan", "mine", "new")) == ["new"]
    assert "mine/.venv" in "".join(cli("scan", "mine").out.splitlines()[:4])
    assert "only one environment" in cli("scan", "venv", "--python", "mine/.venv").err


def test_a_chosen_environment_comes_before_the_project(lab, reported, monkeypatch):
    Path(".venv").symlink_to(lab.environment(*split_pair(lab)))
    other = lab.environment(lab.native("other", "int f(void) { return 1; }"))
    assert targets(reported("scan", "--python", other)) == ["other"]
    monkeypatch.setenv("VIRTUAL_ENV", str(other))
    assert targets(reported("scan")) == ["other"]
    assert targets(reported("scan", ".")) == ["new", "old"]


@pytest.mark.parametrize(
    ("needed", "is_own"),
    [
        ("pytest>=1 # ours", True),
        ("pytest<1", False),
        ("numpy", False),
        ("pytest\n-r more.txt", False),
        ("pytest; python_version ~= 'abc'", False),
    ],
)
def test_the_running_interpreter_may_have_the_dependencies(lab, cli, needed, is_own):
    Path("requirements.txt").write_text(needed)
    Path(".venv").symlink_to(lab.environment(*split_pair(lab)))
    assert ("no distribution or module is named 'old'" in cli("scan", "old").err) == is_own


def test_an_unreadable_project_does_not_stop_a_named_target(reported):
    Path("pyproject.toml").write_text("[")
    assert targets(reported("scan", "PIL")) == ["pillow"]


def test_an_import_name_that_is_also_a_project_stays_a_name(lab, reported):
    Path("new").mkdir()
    Path("new/pyproject.toml").write_text(f'{PROJECT}dependencies = ["absent"]')
    assert targets(reported("scan", "new", "--python", lab.environment(*split_pair(lab)))) == [
        "new"
    ]


@pytest.mark.parametrize("command", ["scan", "check"])
@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("uv.lock", "version = [\n", "uv.lock is not valid TOML"),
        ("uv.lock", None, "there is none at uv.lock"),
        ("poetry.lock", "", "has no [metadata] table"),
        ("pdm.lock", "[metadata]\n[[package]]\nversion = '1'", "the key 'name' is missing"),
        ("pyproject.toml", f'{PROJECT}dependencies = ["a b"]', "has a value that is not valid"),
        ("pyproject.toml", f'{PROJECT}dynamic = ["dependencies"]', "pip install ."),
        ("pyproject.toml", f'{PROJECT}requires-python = "<3"', "needs Python <3"),
        ("Environment.YML", "", "conda env create --prefix ./env --file Environment.YML"),
        ("train.py", "", "wheelguard run -- python train.py"),
    ],
)
def test_a_file_is_never_a_module(cli, command, name, text, said):
    if text is not None:
        Path(name).write_text(text)
    result = cli(command, name)
    assert (result.status, result.out) == (2, "")
    assert said in result.err


def test_an_extra_needs_a_file_that_has_extras(lab, cli):
    assert "--extra needs a lock" in cli("scan", "--python", lab.environment(), "--extra=x").err


DECLARED = f"""{PROJECT}dependencies = ["old", "windows; sys_platform == 'win32'"]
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


def locked(index, name, more=""):
    digest = f'{{file = "{index.wheel(name).name}", hash = "sha256:{index.digest(name)}"}}'
    return f'[[package]]\nname = "{name}"\nversion = "1.0"\nfiles = [{digest}]\n{more}\n'


def write_files(kind, index, project):
    """`new` is in the extra `all` and in the group `outer`."""
    project(POETRY_DECLARED if kind.startswith("poetry") else DECLARED)
    if kind == "uv":
        project(DECLARED.replace(', "windows', "]#"))
        subprocess.run([find_uv_bin(), "lock", "-q", "-p", sys.executable], check=True)
    elif kind == "pylock":
        text = 'lock-version = "1.0"\ncreated-by = "hand"\nextras = ["all"]\n'
        text += 'dependency-groups = ["outer"]\ndefault-groups = ["default"]\n'
        markers = {
            "old": "'default' in dependency_groups",
            "new": "'all' in extras or 'outer' in dependency_groups",
        }
        for name, marker in markers.items():
            wheel = (
                f'{{path = "{index.wheel(name)}", hashes = {{sha256 = "{index.digest(name)}"}}}}'
            )
            text += f'[[packages]]\nname = "{name}"\nmarker = "{marker}"\nwheels = [{wheel}]\n'
        Path("pylock.toml").write_text(text)
    elif kind in ("poetry", "poetry-1"):
        more = [
            'groups = ["main"]',
            """groups = ["main", "outer"]\nmarkers = {main = 'extra == "all"'}""",
            """groups = ["main"]\nmarkers = 'sys_platform == "win32"'""",
        ]
        pairs = zip(("old", "new", "windows"), more if kind == "poetry" else [""] * 3, strict=True)
        text = "".join(locked(index, *pair) for pair in pairs)
        Path("poetry.lock").write_text(f'{text}[extras]\nall = ["new"]\n[metadata]\n')
    elif kind in ("pdm", "pdm-old"):
        project(DECLARED.replace("[dependency-groups]", "[project.x]"))
        more = [
            'groups = ["default"]',
            'groups = ["all", "video-tools"]',
            """groups = ["default"]\nmarker = 'sys_platform == "win32"'""",
        ]
        pairs = zip(("old", "new", "windows"), more if kind == "pdm" else [""] * 3, strict=True)
        text = "".join(locked(index, *pair) for pair in pairs)
        Path("pdm.lock").write_text(f'[metadata]\ngroups = ["all", "video-tools"]\n{text}')


KINDS = ["uv", "pylock", "poetry", "poetry-1", "pdm", "pdm-old", "pyproject", "poetry-declared"]


@slow
@pytest.mark.parametrize("kind", sampled(KINDS, 2))
def test_extras_and_groups_of_each_kind_of_file(lab, index, project, reported, cli, kind):
    write_files(kind, index, project)
    Path(".venv").symlink_to(lab.environment())  # some tools leave an empty one
    before = snapshot()
    result = reported("scan")
    assert (result.status, targets(result), skipped(result)) == (0, ["old"], {})
    assert result["host"]["interpreter"].endswith("/.venv/bin/python")
    assert reported("scan", "--extra", "ALL").errors == ["split-library"]
    group = "video_tools" if kind.startswith("pdm") else "outer"
    assert wheelguard.check(groups=group, diagnose=False).findings[0].rule == "split-library"
    assert "nope" in cli("scan", "--extra=nope").err
    assert snapshot() == before


@slow
@pytest.mark.parametrize("kind", ["uv", "pylock", "poetry", "pdm", "pyproject"])
def test_any_letter_case_and_another_folder(index, project, reported, monkeypatch, kind):
    write_files(kind, index, project)
    for file in Path().iterdir():
        file.rename(file.name.upper() if file.suffix == ".lock" or kind != "uv" else file.name)
    monkeypatch.setenv("UV_FIND_LINKS", str(index.folder))
    monkeypatch.chdir("..")
    result = reported("scan", "cwd", "--extra=all")
    assert result.errors == ["split-library"]
    assert result["inputs"][0].startswith(f"cwd/{kind.upper()}.")


@slow
def test_a_lock_holds_versions_and_hashes(index, project, reported, cli):
    project(f'{PROJECT}dependencies = ["pure"]')
    assert versions(reported("scan")) == {"pure": "2.0"}
    Path("poetry.lock").write_text(text := locked(index, "pure", "[metadata]"))
    assert versions(reported("scan")) == {"pure": "1.0"}
    Path("poetry.lock").write_text(text.replace(index.digest("pure"), "0" * 64))
    assert "Hash mismatch" in cli("scan").err


@slow
def test_what_the_installer_would_do_otherwise_is_counted(index, project, reported):
    project(f'{PROJECT}dependencies = ["pure", "old"]')
    with Path("pyproject.toml").open("a") as file:
        file.write('constraint-dependencies = ["pure<2"]')
    assert "constraint-dependencies was NOT applied" in reported("scan")["untested"][0]
    project(f'{PROJECT}dependencies = ["pure", "old"]')
    Path("poetry.lock").write_text(locked(index, "pure", "[metadata]"))
    assert "out of date, so old was NOT checked" in reported("scan")["untested"][0]


@slow
def test_poetrys_primary_source_replaces_the_public_index(lab, reported, tmp_path):
    package, urls = lab.native("mine", "int f;"), {}
    for package.version in ("1.0", "2.0"):
        urls[package.version] = simple_index(tmp_path / package.version, lab.wheel(package))
    Path("uv.toml").write_text(f'index-url = "{urls["2.0"]}"')
    Path("pyproject.toml").write_text(
        '[tool.poetry.dependencies]\nmine = ">=1 || 0.5"\n'
        f'[[tool.poetry.source]]\nname = "own"\nurl = "{urls["1.0"]}"\n'
    )
    assert versions(reported("scan")) == {"mine": "1.0"}


@slow
def test_a_workspace_member_takes_its_own_packages(index, project, reported):
    members = '[tool.uv.workspace]\nmembers = ["part"]\n'
    project(f'{PROJECT}dependencies = ["old"]\n{members}')
    Path("part").mkdir()
    Path("part/pyproject.toml").write_text(
        '[project]\nname = "part"\nversion = "1"\ndependencies = ["new"]'
    )
    subprocess.run([find_uv_bin(), "lock", "-q", "-p", sys.executable], check=True)
    assert [targets(reported("scan", each)) for each in (".", "part")] == [["old"], ["new"]]


@slow
@pytest.mark.parametrize("file", ["pyproject.toml", "uv.toml"])
def test_only_index_settings_reach_a_scratch_install(index, reported, file):
    prefix = "tool.uv." * (file == "pyproject.toml")
    keys = f'no-index = true\nfind-links = ["{index.folder}"]\noverride-dependencies = ["old==7"]'
    header = "[tool.uv]\n" * bool(prefix)
    Path(file).write_text(f'{header}{keys}\n[{prefix}pip]\ntarget = "here"\n')
    assert versions(reported("check", "old", "--with=old"))["old"] == "1.0"
    assert os.listdir() == [file]


@slow
@pytest.mark.parametrize("command", ["scan", "check"])
def test_pip_takes_the_best_version_of_all_indexes(lab, reported, tmp_path, command):
    package = lab.native("mine", "int f(void) { return 1; }")
    urls = {}
    for package.version in ("1.0", "2.0", "3.0rc1"):
        urls[package.version] = simple_index(tmp_path / package.version, lab.wheel(package))
    options = f"-i {urls['2.0']} --extra-index-url={urls['1.0']} --extra-index-url {urls['3.0rc1']}"
    for more, version in (("", "2.0"), (" --pre", "3.0rc1")):
        Path("Needs.TXT").write_text(f"--index-url file:///replaced\n{options}{more}\nmine\n")
        assert versions(reported(command, "Needs.TXT")) == {"mine": version}


@slow
@pytest.mark.parametrize("kind", ["uv", "poetry", "poetry.lock"])
def test_a_package_comes_from_the_index_that_it_is_tied_to(lab, project, reported, tmp_path, kind):
    own = Package("old", lab.native("old", "int f(void) { return 1; }").files, version="0.5")
    url = simple_index(tmp_path / "own", lab.wheel(own))
    text = {
        "uv": f'{PROJECT}dependencies = ["old"]\n[tool.uv.sources]\nold = {{index = "own"}}\n'
        f'[[tool.uv.index]]\nname = "own"\nurl = "{url}"\nexplicit = true\n',
        "poetry": '[tool.poetry.dependencies]\nold = {version = "*", source = "own"}\n'
        f'[[tool.poetry.source]]\nname = "own"\nurl = "{url}"\npriority = "explicit"\n',
        "poetry.lock": '[metadata]\n[[package]]\nname = "old"\nversion = "0.5"\n'
        f'source = {{type = "legacy", url = "{url}", reference = "own"}}',
    }[kind]
    Path(kind if "." in kind else "pyproject.toml").write_text(text)
    assert versions(reported("scan")) == {"old": "0.5"}


@slow
def test_a_folder_of_source_code_is_built_in_a_copy(index, reported):
    Path("pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    Path("backend.py").write_text(
        "import os, shutil\n"
        "def build_editable(folder, *_, **__):\n"
        "    os.mkdir('src/build'), open('../VERSION')\n"
        f"    return os.path.basename(shutil.copy({str(index.wheel('new'))!r}, folder))\n"
    )
    Path("../VERSION").touch()
    Path("code").mkdir()
    Path("src").symlink_to(Path("code").absolute())
    file, before = index.requirements("-e .", "old"), snapshot()
    assert reported("check", file, "--no-diagnose").errors == ["split-library"]
    assert snapshot() == before


@slow
def test_the_python_fits_the_project(project, reported, cli):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    if not (shutil.which("python3.9") or any(pyenv.glob("versions/3.9.*"))):
        pytest.skip("needs Python 3.9")
    project(f'{PROJECT}requires-python = ">=3.9,<3.10"\ndependencies = ["old"]')
    assert reported("scan")["host"]["python"].startswith("3.9.")
    assert "needs Python >=3.9,<3.10" in cli("scan", ".", "--python", sys.executable).err


@pytest.mark.parametrize(
    ("constraint", "inside", "outside"),
    [
        ("^1.2.3", "1.9", "2.0"),
        ("^0.2.3", "0.2.9", "0.3"),
        ("^0.0", "0.0.7", "0.1"),
        ("~1.2", "1.2.5", "1.3"),
        ("~1", "1.7", "2"),
        ("1.2.*", "1.2.1", "1.3"),
        (">= 2.7, !=3.0.* || ^1", "1.5", "3.0.1"),
        (">=3.6.*", "3.7", "3.5"),
    ],
)
def test_poetrys_constraints(constraint, inside, outside):
    assert poetry_syntax.allows(constraint, inside)
    assert not poetry_syntax.allows(constraint, outside)


@pytest.mark.parametrize(
    ("first", "second", "can_meet"),
    [
        ("cp39-abi3", "cp313-cp313", True),
        ("cp39-abi3", "cp313-cp313t", False),
        ("cp312-abi3", "cp310-cp310", False),
        ("cp39-abi3", "cp312-abi3", True),
        ("cp39-abi3", "pp310-pypy310_pp73", False),
        ("cp315-abi3.abi3t", "cp315-cp315t", True),
        ("cp315-abi3.abi3t", "cp316-cp316", True),
        ("cp315-abi3t", "cp39-abi3", False),
        ("py3-none", "cp313-cp313t", True),
    ],
)
def test_wheels_meet_only_if_one_python_takes_both(tmp_path, reported, first, second, can_meet):
    lab = Lab(tmp_path)
    pairs = zip(split_pair(lab), (first, second), strict=True)
    wheels = [lab.wheel(package, f"{tag}-linux_x86_64") for package, tag in pairs]
    result = reported("scan", *wheels, lab.wheel(module("pure", "")))
    assert ("split-library" in result.errors) == can_meet
    assert targets(result) == ["new", "old", "pure"]
