"""Pasted fixes, put through the real isort, ruff, pip and uv."""

import ast
import sys
from pathlib import Path

import pytest

from tests.support.lab import Package, module
from tests.support.project_files import Project, code_of, run
from tests.support.specimens import split_pair
from wheelguard.actions import snippets
from wheelguard.analysis.fixes import ProposedFix
from wheelguard.analysis.reorder import any_other_order, put_right

pytestmark = pytest.mark.slow

SORTERS = {
    "isort": "isort --quiet .",
    "black": "isort --quiet --profile=black .",
    "float": "isort --quiet --float-to-top .",
    "ruff": "ruff check --quiet --isolated --no-cache --select=I,F401 --fix .",
}
BLOCK = "import sys\nimport old\nimport abc\nimport new\n\nprint(abc, sys)\n"
PLACES = {
    "alone": "{}\n",
    "top": "{}\n" + BLOCK,
    "docstring": '"""Train."""\n\nfrom __future__ import annotations\n\n{}\n' + BLOCK,
    "middle": "import json\n{}\n" + BLOCK + "print(json)\n",
}
HOSTILE = ["a;b", "a b", "a\nb", "a\n", "$(a)", "`a`", "a'", 'a"]', "-e", "a @ b", "a#", ""]


def reorder_fix(pair, order, passed):
    action = put_right(pair, order, passed) if pair else any_other_order(order, passed)
    return ProposedFix(action).for_report()


def statements(source):
    return [ast.unparse(node) for node in ast.parse(source).body]


def test_sorters_leave_pasted_imports_alone(lab, check):
    [finding] = check(*split_pair(lab)).findings("error")
    fixes = [fix for fix in finding["fixes"] if fix["audience"] == "user"]
    codes = {fix["kind"]: code_of(fix["text"]) for fix in fixes if fix["kind"] != "preload"}
    assert set(codes) == {"reorder", "load-local", "deepbind"}
    assert statements(codes["reorder"]) == ["import new", "import old"]
    assert not any("#" in fix["apply"]["prelude"] for fix in fixes)
    codes["unsorted"] = "\n".join(snippets.imports(["zed.sub", "zlib", "old", "alpha"]))
    codes["afterwards"] = "\n".join(snippets.imports(["old"], "import os", "os.getcwd()"))

    for sorter, command in SORTERS.items():
        for kind, code in codes.items():
            for place, template in PLACES.items():
                Path(f"{kind}_{place}.py").write_text(template.format(code))
        assert run(sys.executable, "-m", *command.split()).returncode == 0
        for kind, code in codes.items():
            for place in PLACES:
                above, found, below = Path(f"{kind}_{place}.py").read_text().partition(code)
                assert found, (sorter, kind, place)
                assert not {"import old", "import new"} & set(statements(above))
                # The tool did sort the rest.
                if place != "alone":
                    assert below.index("import abc") < below.index("import sys")


def test_a_reorder_shows_the_whole_order_where_that_matters():
    targets = ("a", "b", "c")
    passed = [("c", "b", "a")]

    def shown(pair, passed):
        return statements(code_of(reorder_fix(pair, targets, passed).text))

    whole = ["import c", "import b", "import a"]
    assert shown(("b", "a"), passed) == shown(None, passed) == whole
    assert shown(("b", "a"), [("b", "a", "c")]) == shown(("b", "a"), []) == ["import b", "import a"]


def test_a_reorder_runs_with_every_target_and_shows_the_pair(lab, check):
    result = check(*split_pair(lab), module("other", ""), options=["--orders=given"])

    [fix] = [fix for fix in result.findings("error")[0]["fixes"] if fix["kind"] == "reorder"]
    assert (fix["status"], fix["apply"]["order"]) == ("verified", ["new", "old", "other"])
    assert statements(code_of(fix["text"])) == ["import new", "import old"]


@pytest.mark.parametrize("name", HOSTILE)
def test_a_name_that_is_more_than_a_name_gets_no_code(name):
    assert "\n" not in reorder_fix((name, "b"), (name, "b"), []).text
    assert snippets.constraint(f"{name}==1") == []
    assert snippets.removal(name, "b") == snippets.removal("b", name) == []
    assert snippets.constraint(f"a==1 {name}") == []


def test_a_keyword_is_not_imported():
    assert reorder_fix(("a.lambda", "b"), ("b", "a.lambda"), []).text == "import a.lambda before b"


@pytest.fixture
def project(lab, monkeypatch):
    return Project(lab, monkeypatch)


def requiring(name, *requirements):
    return Package(name, {f"{name}.py": ""}, requires=list(requirements))


@pytest.mark.parametrize("requirement", ["big==1.0", "big<2"])
def test_pip_and_uv_hold_a_pin(project, requirement):
    project.publish(
        module("big", ""), Package("big", {"big.py": ""}, "2.0"), requiring("app", "big")
    )
    code = "\n".join(snippets.constraint(requirement))
    held = {"app-1.0", "big-1.0"}
    free = {"app-1.0", "big-2.0"}
    upgrade = "uv pip install --no-index --upgrade app"

    assert project.shell(upgrade) == free
    assert project.shell(code) == held
    assert project.shell("pip install -U --upgrade-strategy=eager -c constraints.txt app") == held
    assert project.shell(f"{upgrade} -c constraints.txt") == held
    assert project.shell(upgrade) == free
    assert project.sync(code, "app") == held


def variants(lab):
    """Return two distributions that install different builds of the same package."""
    full = lab.native("shared", "int level = 1;")
    full.name = "full"
    lite = lab.native("shared", "int level = 2;")
    lite.name = "lite"
    return full, lite


def removal_in(result):
    [finding] = result.findings(rule="file-overlap")
    return next(fix["text"] for fix in finding["fixes"] if fix["kind"] == "uninstall")


def test_pip_and_uv_keep_a_removed_package_out(lab, project, reported):
    project.publish(*variants(lab), requiring("app", "full"), requiring("tool", "lite"))
    install = "uv pip install --no-index app tool"
    without = {"app-1.0", "tool-1.0", "lite-1.0"}
    assert project.shell(install) == without | {"full-1.0"}
    text = removal_in(reported("scan", "--python", project.environment))
    assert "install lite again, and block full (which is required by app):\n" in text

    assert project.shell(code_of(text)) == without
    refusal = run("pip", "install", "-c", "constraints.txt", "app")
    assert refusal.returncode == 1
    assert "full<0" in refusal.stdout + refusal.stderr
    assert project.shell("pip install -c constraints.txt --no-deps app") == without
    assert project.shell(f"{install} --override overrides.txt") == without
    assert project.shell(install) == without | {"full-1.0"}
    assert project.sync(code_of(text), "app", "tool") == without


def test_pip_falls_back_to_a_release_that_does_without_the_removed_package(project):
    project.publish(requiring("full"), requiring("lite"), Package("app", {"app.py": ""}, "0.5"))
    project.publish(requiring("app", "full"))
    project.shell("\n".join(snippets.removal("full", "lite")))

    assert project.shell("pip install -c constraints.txt app") == {"app-0.5", "lite-1.0"}


def test_the_package_that_is_required_stays(lab, scan):
    full, lite = variants(lab)
    assert "full again, and block lite:" in removal_in(scan(full, lite, requiring("app", "full")))
    lite.requires = ["full"]
    assert "full again, and block lite (" in removal_in(scan(full, lite, requiring("a", "lite")))
