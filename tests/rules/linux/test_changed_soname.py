"""A dependency ships another soname than the one that a package was linked against."""

import dataclasses
import hashlib

import pytest

from tests.support.lab import EXTENSION, Package, module, opens
from tests.support.project_files import Project, code_of
from tests.support.replay import replay
from wheelguard.install import scratch

SHARED = "shared.prefix/lib"
MODULES = f"{SHARED}/python3.99/site-packages"
HOOK = """
import pathlib, sys
sys.path.append(str(pathlib.Path(__file__).resolve().parent / "%s"))
"""
PREFIX = Package("prefix", {"prefix.pth": "import prefix_hook", "prefix_hook.py": HOOK % MODULES})


def library(lab, name, version, soname, *linked, requires=()):
    """A wheel with one library in the shared folder."""
    file = lab.compile(soname, f"int {name};", *linked, "-Wl,-rpath,$ORIGIN")
    return Package(name, {f"{SHARED}/{soname}": file}, version, list(requires))


def file_of(package):
    return next(file for name, file in package.files.items() if ".so" in name)


def robot(lab, parser, source="from . import core"):
    """A package below the shared folder, which finds the parser's library through $ORIGIN."""
    code = EXTENSION.replace("NAME", "core")
    core = lab.compile("core.so", code, file_of(parser), "-Wl,-rpath,$ORIGIN/../../..")
    files = {f"{MODULES}/robot/__init__.py": source, f"{MODULES}/robot/core.so": core}
    return Package("robot", files, requires=["prefix", "parser"])


def preloading(lab, needed, shipped, requires=("base",)):
    """The dependency has a package of its own, whose import loads the library."""
    base = Package(
        "base", {"base/__init__.py": opens(shipped), f"base/{shipped}": lab.compile(shipped, "")}
    )
    user = lab.native("user", "", flags=[lab.compile(needed, "")])
    user.files["user/__init__.py"] = "import base\n" + user.files["user/__init__.py"]
    user.requires = list(requires)
    return user, base


def shared_folder(lab, needed, shipped):
    return (
        robot(lab, library(lab, "parser", "0.1", needed)),
        library(lab, "parser", "1.0", shipped),
        PREFIX,
    )


@pytest.mark.parametrize(
    ("form", "needed", "shipped", "bound"),
    [
        (shared_folder, "libparser.so.4.0", "libparser.so.6", "parser<1.0"),
        (shared_folder, "libparser-2.1.so", "libparser-1.9.so", "parser>1.0"),
        (preloading, "libbase.so.9", "libbase.so.10", "base<1.0"),
        (preloading, "libbase-0123abcd.so.1", "libbase-4567abcd.so.1", "base<1.0"),
    ],
)
def test_the_dependency_is_named(lab, reported, scan, form, needed, shipped, bound):
    packages = form(lab, needed, shipped)
    user, dependency = packages[:2]
    python = lab.environment(*packages)

    for result in (
        reported("check", user.name, "--python", python, "--no-diagnose"),
        reported("scan", "--python", python),
        scan(*packages),
    ):
        [finding] = result.findings(rule="missing-library")
        assert (result.status, finding["severity"]) == (1, "error")
        assert finding["distributions"] == [user.name, dependency.name]
        assert f"needs {needed}, but {dependency.name} 1.0 ships {shipped}" in finding["message"]
        [pin] = [fix for fix in finding["fixes"] if fix["audience"] == "user"]
        assert pin["apply"]["requirements"] == [bound]


@pytest.mark.parametrize("form", [shared_folder, preloading])
def test_the_same_soname_is_harmless(lab, reported, form):
    python = lab.environment(*form(lab, "libkit.so.4", "libkit.so.4"))

    for command in ("scan", "check"):
        result = reported(command, "--python", python)
        assert (result.status, result.findings(rule="missing-library")) == (0, [])


@pytest.mark.parametrize(
    ("shipped", "requires"), [("libbase-0123abcd.so.2", ["base"]), ("libbase.so.2", [])]
)
def test_a_private_copy_is_not_blamed(lab, scan, shipped, requires):
    [finding] = scan(*preloading(lab, "libbase.so.1", shipped, requires)).findings("error")

    assert (finding["rule"], finding["distributions"]) == ("missing-library", ["user"])


@pytest.mark.parametrize(
    ("handler", "severity"),
    [
        ("pass", "warning"),
        ("raise", "error"),
        ("if sys.platform == 'win32': pass\n else: raise", "error"),
        ("if sys.platform == 'win32': raise", "warning"),
    ],
)
def test_an_import_that_may_fail_is_no_error(lab, scan, handler, severity):
    source = f"import sys\ntry:\n from .core import *\nexcept ImportError:\n {handler}\n"
    user = robot(lab, library(lab, "parser", "1.0", "libparser.so.1"), source)
    result = scan(user, library(lab, "parser", "2.0", "libparser.so.2"), PREFIX)

    [finding] = result.findings(rule="missing-library")
    assert finding["severity"] == severity


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--rerun"]])
def test_run_names_the_dependency_first(lab, run, options):
    packages = shared_folder(lab, "libparser.so.1", "libparser.so.2")
    [finding] = run("import robot", *packages, options=options).findings("error")

    assert (finding["rule"], finding["distributions"]) == ("missing-library", ["robot", "parser"])
    assert "parser 1.0 ships libparser.so.2" in finding["message"].partition(". ")[0]


def test_an_installed_package_may_use_a_library_of_this_system(lab, reported, monkeypatch):
    host = lab.compile("libhost.so.1", "int x;")
    package = lab.native("mine", "int y;", flags=[host])
    package.files["INFO/WHEEL"] = "Wheel-Version: 1.0\nTag: py3-none-manylinux_2_28_x86_64\n"
    python = lab.environment(package)

    def errors(target):
        return reported("scan", target, "--python", python).errors

    assert errors("mine") == ["missing-library"]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(host.parent))
    assert errors("mine") == []
    assert errors(lab.wheel(package)) == ["missing-library"]


@pytest.fixture
def project(lab, monkeypatch):
    return Project(lab, monkeypatch)


def two_parser_releases(lab):
    old = library(lab, "parser", "1.0", "libparser.so.1")
    new = library(lab, "parser", "2.0", "libparser.so.2")
    return old, new


def pin_for(reported, project, *arguments):
    result = reported("check", *arguments, "--python", project.environment, "--try-pins")
    finding = result.findings("error", "missing-library")[0]
    return next(fix for fix in finding["fixes"] if fix["kind"] == "pin")


@pytest.mark.slow
@pytest.mark.parametrize("bound", ["", "<2"], ids=["seen in a run", "declared"])
def test_pins_move_together(lab, reported, project, bound):
    xml = [library(lab, "xml", f"{n}.0", f"libxml.so.{n}") for n in (1, 2)]
    old = library(lab, "parser", "1.0", "libparser.so.1", file_of(xml[0]), requires=[f"xml{bound}"])
    new = library(lab, "parser", "2.0", "libparser.so.2", file_of(xml[1]), requires=["xml"])
    later = [dataclasses.replace(new, version=f"2.{n}") for n in range(1, 6)]
    project.publish(PREFIX, robot(lab, old), *xml, old, new, *later)
    scratch.install(project.environment, ["robot"])

    def snapshot():
        files = (path for path in project.environment.rglob("*") if path.is_file())
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}

    before = snapshot()
    pin = pin_for(reported, project, "robot")

    assert pin["status"] == "verified"
    assert snapshot() == before
    # An installer follows a declared bound by itself.
    assert pin["apply"]["requirements"] == (
        ["parser==1.0"] if bound else ["parser==1.0", "xml==1.0"]
    )
    assert replay(project.python, pin["apply"]) == 1
    assert project.shell(code_of(pin["text"])) >= {"parser-1.0", "xml-1.0"}
    assert replay(project.python, pin["apply"]) == 0
    assert project.sync(code_of(pin["text"]), "robot") >= {"parser-1.0", "xml-1.0"}


@pytest.mark.slow
def test_a_target_that_a_pin_breaks_moves_along(lab, reported, project):
    old, new = two_parser_releases(lab)

    def viewer(parser):
        robot_files = robot(lab, parser).files
        files = {name.replace("robot", "viewer"): data for name, data in robot_files.items()}
        return Package("viewer", files, parser.version, ["prefix", "parser"])

    project.publish(PREFIX, robot(lab, old), old, new, viewer(old), viewer(new))
    scratch.install(project.environment, ["robot", "viewer"])

    pin = pin_for(reported, project, "robot", "viewer")

    assert pin["status"] == "verified"
    assert pin["apply"]["requirements"] == ["parser==1.0", "viewer==1.0"]


@pytest.mark.slow
def test_a_pin_cannot_pass_on_files_that_it_removes(lab, reported, project):
    old, new = two_parser_releases(lab)
    new.files["parser_data.py"] = ""
    project.publish(PREFIX, robot(lab, old, "from . import core\nimport parser_data"), old, new)
    scratch.install(project.environment, ["robot"])

    assert pin_for(reported, project, "robot")["status"] == "untested"


@pytest.mark.slow
def test_a_pin_says_whose_requirement_it_breaks(lab, reported, project):
    old, new = two_parser_releases(lab)
    other = dataclasses.replace(module("other", "1 / 0"), requires=["parser>=2"])
    project.publish(PREFIX, robot(lab, old), old, new, other)
    scratch.install(project.environment, ["robot", "other"])

    pin = pin_for(reported, project, "robot", "other")

    assert pin["status"] == "verified"
    assert pin["text"].startswith("pin parser==1.0 (but other requires parser>=2):")
