"""One real conflict under `check`, `scan` and `run`, in each kind of environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
from pathlib import Path

import pytest
from uv import find_uv_bin

import wheelguard
from tests.support.lab import EXTENSION, Lab, Package, site_packages
from tests.support.sampling import EXHAUSTIVE, sampled
from tests.support.specimens import LIBRARY, USER, split_pair
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter

slow = pytest.mark.slow
ODD = "dépôt [0] 'à' 東"
DEBIAN = "/usr/bin/python3"
needs_debian = pytest.mark.skipif(
    not (os.path.exists(DEBIAN) and os.path.isdir("/usr/lib/python3/dist-packages")),
    reason="needs Debian's python3",
)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return split_pair(Lab(tmp_path_factory.mktemp("pair")))


@pytest.fixture
def finds_it(reported):
    """Each command must name the rule, both parties and the line at fault."""

    def run(python, modules=("old", "new"), parties=("old", "new"), targets=()):
        Path("main.py").write_text(f"import {', '.join(modules)}")
        results = {
            "check": reported("check", *targets, "--python", python),
            "scan": reported("scan", *targets, "--python", python),
            "run": reported("run", after=["--", python, "main.py"]),
        }
        for command, result in results.items():
            assert (command, result.status, result.errors) == (command, 1, ["split-library"])
            [finding] = result.findings("error")
            assert (command, sorted(finding["distributions"])) == (command, sorted(parties))
            line = {"file": f"{modules[0].replace('.', '/')}/__init__.py", "line": 2}
            assert (command, finding["location"]) == (command, line)
            assert finding["evidence"] == ("predicted" if command == "scan" else "proven"), command

    return run


def execute(*command, **variables):
    env = {**os.environ, **variables}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def unpack(folder, members):
    for name, data in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)


def sources_of(package):
    return {name: data for name, data in package.members().items() if ".dist-info/" not in name}


def as_egg(package):
    """As Debian ships it: nothing lists the files."""
    info = f"{package.name}-1.0.egg-info"
    tops = {name.partition("/")[0].partition(".")[0] for name in package.files}
    about = {"PKG-INFO": f"Name: {package.name}\nVersion: 1.0\n", "top_level.txt": "\n".join(tops)}
    return {**sources_of(package), **{f"{info}/{name}": text for name, text in about.items()}}


def in_namespace(package):
    files = {f"corp/{name}": data for name, data in package.files.items()}
    return Package(f"corp.{package.name}", files)


IN_NAMESPACE = {"modules": ("corp.old", "corp.new"), "parties": ("corp-old", "corp-new")}


@slow
@pytest.mark.parametrize("minor", sampled(range(7, 14), 3))
def test_pyenv(lab, pair, finds_it, minor):
    root = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    if not (found := sorted(root.glob(f"versions/3.{minor}.*/bin/python"))):
        pytest.skip(f"needs pyenv's Python 3.{minor}")
    finds_it(lab.environment(*pair, python=found[-1]) / "bin/python")


@slow
@needs_debian
def test_debians_python_with_its_own_packages_around(tmp_path, pair, finds_it, monkeypatch):
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    folder = Path(execute(DEBIAN, "-c", "import site; print(site.getusersitepackages())"))
    for package in pair:
        unpack(folder, as_egg(package))
    finds_it(DEBIAN, targets=["old", "new"])


@slow
@needs_debian
def test_debians_dist_packages(lab, pair, finds_it):
    environment = lab.environment(python=DEBIAN)
    for package in pair:
        unpack(environment / "lib/python3/dist-packages", as_egg(in_namespace(package)))
    finds_it(environment / "bin/python", **IN_NAMESPACE)


def test_eggs_that_share_a_namespace_keep_their_files(lab, pair):
    environment = lab.environment()
    for package in pair:
        unpack(site_packages(environment), as_egg(in_namespace(package)))
    dists = installed(find_interpreter(str(environment))).distributions

    assert {name: dist.modules for name, dist in dists.items()} == {
        "corp-new": ("corp.new",),
        "corp-old": ("corp.old",),
    }


def test_metadata_that_an_upgrade_left_behind_hides_no_files(lab, pair):
    stale = Package("old", {"old/__init__.py": ""}, version="0.9")
    dist = installed(find_interpreter(str(lab.environment(stale, pair[0])))).distributions["old"]

    assert (dist.version, len(dist.native_files)) == ("1.0", 2)


@slow
def test_a_uv_environment(tmp_path, lab, pair, finds_it):
    execute(find_uv_bin(), "venv", "--python", sys.executable, tmp_path / "env")
    execute(find_uv_bin(), "pip", "install", "--python", tmp_path / "env", *map(lab.wheel, pair))
    finds_it(tmp_path / "env/bin/python")


@slow
@pytest.mark.skipif(
    not os.path.isdir(f"{sys.base_prefix}/conda-meta"),
    reason="needs a conda environment: `nox -s newest` runs in one",
)
def test_a_conda_environment(tmp_path, pair, finds_it, monkeypatch):
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    python = f"{sys.base_prefix}/bin/python"
    folder = Path(execute(python, "-c", "import site; print(site.getusersitepackages())"))
    for package in pair:
        unpack(folder, package.members())
    finds_it(python, targets=["old", "new"])


@slow
def test_system_site_packages(tmp_path, pair, finds_it, monkeypatch):
    """`old` is outside the environment, beside a harmless `new` that the environment's hides."""
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    options = ["--without-pip", "--system-site-packages"]
    execute(sys.executable, "-m", "venv", *options, tmp_path / "env")
    python = tmp_path / "env/bin/python"
    outside = Path(execute(python, "-c", "import site; print(site.getusersitepackages())"))
    unpack(outside, pair[0].members())
    unpack(outside, Package("new", {"new/__init__.py": ""}, version="0.1").members())
    unpack(site_packages(tmp_path / "env"), pair[1].members())
    finds_it(python, targets=["old", "new"])


@slow
def test_a_namespace_package(lab, pair, finds_it):
    finds_it(lab.environment(*map(in_namespace, pair)) / "bin/python", **IN_NAMESPACE)


def install_editable(environment, project, package, folder, *options):
    """setuptools builds an extension with release 2 of libtally inside, which tests it."""
    name = f"{package}.core" if package else "core"
    code = EXTENSION.replace("NAME", "core").replace(
        "{ return",
        '{ if (add(2, 3) != 5) { PyErr_SetString(PyExc_ImportError, "wrong sum"); return 0; }'
        " return",
    )
    declared = (
        "extern void *PyExc_ImportError, PyErr_SetString(void *, char *); long add(long, long);"
    )
    setup = textwrap.dedent(f"""
        from setuptools import Extension, setup
        sources = ["core.c", "user.c", "tally.c"]
        core = Extension({name!r}, sources, define_macros=[("RELEASE", "2")])
        setup(name="kit", version="1.0", ext_modules=[core], packages={[package] * bool(package)},
              package_dir={folder!r})
    """)
    files = {"setup.py": setup, "core.c": declared + code, "user.c": USER, "tally.c": LIBRARY}
    if package:
        top = folder.get(package) or f"{folder.get('', '.')}/{package.replace('.', '/')}"
        files[f"{top}/__init__.py"] = "from . import core"
    unpack(project, files)
    install = ["pip", "install", "--no-build-isolation", "--python", environment, *options]
    execute(find_uv_bin(), *install, "-e", project, PYTHONPATH=sysconfig.get_path("purelib"))


@slow
@pytest.mark.parametrize(
    ("package", "folder", "is_hook", "options"),
    [
        pytest.param("new", {}, True, [], id="hook"),
        pytest.param(
            "new", {"new": "python/new"}, True, [], id="hook to a subfolder", marks=EXHAUSTIVE
        ),
        pytest.param("", {}, True, [], id="hook to a lone extension", marks=EXHAUSTIVE),
        pytest.param("corp.new", {}, True, [], id="hook into a namespace", marks=EXHAUSTIVE),
        pytest.param("new", {"": "src"}, False, [], id="path"),
        pytest.param(
            "corp.new", {"": "src"}, True, [], id="hook into a namespace in src", marks=EXHAUSTIVE
        ),
        pytest.param("new", {}, False, ["-Ceditable_mode=strict"], id="tree of links"),
    ],
)
def test_an_editable_extension(tmp_path, lab, pair, finds_it, package, folder, is_hook, options):
    environment = lab.environment(in_namespace(pair[0]))
    install_editable(environment, tmp_path / ODD, package, folder, *options)

    assert any(site_packages(environment).glob("*_finder.py")) == is_hook
    finds_it(environment / "bin/python", ("corp.old", package or "core"), ("corp-old", "kit"))


def by_path(lab, name, members):
    """An editable install as hatchling and maturin make it: a path, and no top_level.txt."""
    folder = lab.file("pyproject.toml", "").parent
    unpack(folder, members)
    url = json.dumps({"url": folder.as_uri(), "dir_info": {"editable": True}})
    return folder, Package(name, {f"{name}.pth": f"{folder}\n", "INFO/direct_url.json": url})


@pytest.mark.parametrize("inert", [False, True])
def test_editable_installs_keep_their_own_files(lab, pair, inert):
    packages = [by_path(lab, f"kit-{p.name}", sources_of(in_namespace(p)))[1] for p in pair]
    site = installed(find_interpreter(str(lab.environment(*packages)), inert=inert))

    assert {name: dist.modules for name, dist in site.distributions.items()} == {
        "kit-new": ("corp.new",),
        "kit-old": ("corp.old",),
    }


def test_the_cache_sees_a_library_that_is_built_later(lab, pair, reported):
    old, new = pair
    folder, editable = by_path(lab, "new", {"new/__init__.py": new.files["new/__init__.py"]})
    environment = lab.environment(old, editable)
    assert reported("scan", "--python", environment).errors == []
    unpack(folder, sources_of(new))

    assert reported("scan", "--python", environment).errors == ["split-library"]


@pytest.fixture
def odd_places(tmp_path, monkeypatch):
    """The working folder, the temporary one, the home and the caches."""
    for name in ("TMPDIR", "HOME", "WHEELGUARD_CACHE_DIR", "UV_CACHE_DIR", "PWD"):
        (folder := tmp_path / ODD / name).mkdir(parents=True)
        monkeypatch.setenv(name, str(folder))
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", None)
    return Lab(tmp_path / ODD)


@slow
@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_spaces_and_accents_everywhere(odd_places, pair, finds_it, monkeypatch, locale):
    monkeypatch.setenv("LC_ALL", locale)
    finds_it(odd_places.environment(*pair) / "bin/python")


@slow
@pytest.mark.parametrize("command", ["check", "scan"])
def test_spaces_and_accents_on_the_way_through_uv(odd_places, pair, reported, command):
    old, new = map(odd_places.wheel, pair)
    listed = odd_places.file("the list.txt", f"new @ {new.as_uri()}")
    targets = [old, "new"] if command == "check" else [old]

    assert reported(command, *targets, "-r", listed).errors == ["split-library"]


@slow
@pytest.mark.parametrize("command", ["check", "scan", "run"])
def test_spaces_and_accents_in_wheelguards_own_path(odd_places, pair, command):
    home = odd_places.folder / "site"
    shutil.copytree(Path(wheelguard.__file__).parent, home / "wheelguard")
    python = odd_places.environment(*pair) / "bin/python"
    rest = ["--", python, "-c", "import old, new"] if command == "run" else ["--python", python]
    done = subprocess.run(
        [sys.executable, "-m", "wheelguard", command, "--format=json", *rest],
        cwd=home,
        capture_output=True,
        check=False,
    )

    errors = [f for f in json.loads(done.stdout)["findings"] if f["severity"] == "error"]
    evidence = "predicted" if command == "scan" else "proven"
    assert [(f["rule"], f["evidence"]) for f in errors] == [("split-library", evidence)]
