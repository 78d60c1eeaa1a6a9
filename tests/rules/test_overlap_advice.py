"""The advice for two distributions that share files never removes one that the user needs."""

import pytest

from tests.support.lab import Package, opens
from tests.support.project_files import Project, code_of
from wheelguard.install import scratch


def core(lab, build):
    library = lab.compile("libcore.so", f"int build(void) {{ return {build}; }}")
    return {"core/__init__.py": opens("libcore.so"), "core/libcore.so": library}


def viewer_and_cad(lab, file="viewer.py", build=2):
    """`cad` brings its own build of `core`, which `viewer` refuses."""
    viewer = Package("viewer", {**core(lab, 1), file: "import core; assert core.lib.build() == 1"})
    return viewer, Package("cad", {**core(lab, build), "cad/__init__.py": "import core"})


def advice(result):
    [finding] = result.findings("error", "file-overlap")
    return finding, [fix for fix in finding["fixes"] if fix["audience"] == "user"]


@pytest.mark.parametrize("file", ["viewer.py", "core/viewer.py"])
@pytest.mark.parametrize("command", ["check", "scan"])
def test_the_overwritten_one_is_installed_again(lab, reported, command, file):
    python = lab.environment(*viewer_and_cad(lab, file))
    name = file.removesuffix(".py").replace("/", ".")
    finding, fixes = advice(reported(command, "cad", name, "--python", python))

    assert "cad has overwritten files of viewer" in finding["message"]
    assert [fix["kind"] for fix in fixes] == ["reinstall", "pin"]
    assert "--force-reinstall --no-deps viewer==1.0" in fixes[0]["text"]


def test_the_order_of_installation_decides_who_is_overwritten(lab, reported):
    python = lab.environment(*reversed(viewer_and_cad(lab)))
    finding, _ = advice(reported("scan", "--python", python))

    assert finding["message"].startswith("viewer has overwritten files of cad")
    assert reported("check", "cad", "viewer", "--python", python).errors == []


def test_wheels_have_no_order_of_installation(lab, scan):
    finding, [fix] = advice(scan(*viewer_and_cad(lab)))

    assert finding["message"].startswith("cad and viewer overwrite each other's files")
    assert fix["kind"] == "pin"


def test_equal_builds_are_harmless(lab, check):
    assert check(*viewer_and_cad(lab, build=1)).findings(rule="file-overlap") == []


@pytest.mark.parametrize(
    ("extended", "targets", "kept"),
    [
        (["one", "two"], ["core"], ["two"]),
        (["one"], ["core.one"], ["one"]),
        (["one", "two"], ["core.one", "core.two"], []),
    ],
)
def test_of_two_variants_the_imported_one_is_kept(lab, reported, extended, targets, kept):
    def variant(build, name):
        own = [f"tests/{name}.py"]
        if name in extended:
            own.append(f"core/{name}.py")
        return Package(name, {**core(lab, build), **dict.fromkeys(own, "")})

    python = lab.environment(variant(1, "one"), variant(2, "two"))
    _, fixes = advice(reported("scan", *targets, "--python", python))

    removals = [fix["text"].split(", ")[1] for fix in fixes if fix["kind"] == "uninstall"]
    assert removals == [f"install {name} again" for name in kept]


@pytest.mark.slow
def test_the_printed_line_repairs_the_environment(lab, reported, monkeypatch):
    project = Project(lab, monkeypatch)
    project.publish(*viewer_and_cad(lab))
    for name in ("viewer", "cad"):
        scratch.install(project.environment, [name])
    check = "check", "cad", "viewer", "--python", project.environment
    _, fixes = advice(reported(*check))

    assert project.shell(code_of(fixes[0]["text"])) == {"cad-1.0", "viewer-1.0"}
    assert reported(*check).status == 0
