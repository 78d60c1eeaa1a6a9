"""Modules in the folders that a .pth file adds are found, and scan does not run the file."""

import subprocess
from pathlib import Path

import pytest

from tests.support.lab import Package, module, site_packages
from tests.support.specimens import split_pair

MARK = "open('ran', 'w').close()"
COMPUTED = f"""
import os, sys
{MARK}
PREFIX = "kit.prefix"
BELOW = os.sep.join(["lib", "python" + str(3.99), "site-packages"])
sys.path.append(os.path.join(os.path.dirname(__file__), PREFIX, BELOW))
"""
INLINE = (
    f"import os, sys, kit; {MARK}; sys.path.insert(0, os.path.join(kit.__path__[0], 'packages'))"
)
IN_PACKAGE = f"import site; {MARK}; site.addsitedir(__file__[:-7] + '../kit-data/python')"
FORMS = {
    "plain": ("kit_sdk", {"kit.pth": "# a comment\n./kit_sdk/\n"}),
    "inline": ("kit/packages", {"kit.pth": INLINE}),
    "module": (
        "kit.prefix/lib/python3.99/site-packages",
        {"kit.pth": "import kit_hook", "kit_hook.py": COMPUTED},
    ),
    "package": (
        "kit-data/python",
        {"kit.pth": "import kit.hook", "kit/__init__.py": "", "kit/hook.py": IN_PACKAGE},
    ),
}


def moved(package, folder):
    return Package(package.name, {f"{folder}/{name}": data for name, data in package.files.items()})


@pytest.mark.parametrize("form", FORMS)
def test_a_conflict_in_an_added_folder(lab, reported, scan, form):
    folder, files = FORMS[form]
    packages = [moved(package, folder) for package in split_pair(lab)]
    hook = Package("kit", files)
    python = lab.environment(hook, *packages)

    for result in (
        reported("scan", "--python", python),
        reported("scan", "old", "new", "--python", python),
        reported("scan", *map(lab.wheel, packages), "--python", lab.environment(hook)),
        scan(hook, *packages),
    ):
        assert result.findings("error", "split-library")[0]["orders"] == [["old", "new"]]
    assert not Path("ran").exists()
    assert reported("check", "--python", python, "--no-diagnose").outcomes["old new"] == "error"


def test_a_module_is_found_by_a_name_that_is_not_its_distributions(lab, reported):
    folder, files = FORMS["module"]
    package = moved(lab.native("puppet", "int x;"), folder)
    package.name = "strings"
    result = reported("scan", "puppet", "--python", lab.environment(Package("kit", files), package))

    assert result.status == 0
    assert [dist["name"] for dist in result["distributions"]] == ["strings"]


def test_another_environment_that_a_line_adds(lab, reported):
    other = site_packages(lab.environment(*split_pair(lab)))
    python = lab.environment()
    (site_packages(python) / "other.pth").write_text(f"import site; site.addsitedir('{other}')")

    assert "split-library" in reported("scan", "old", "new", "--python", python).errors


@pytest.mark.parametrize(
    "line",
    [
        "import os; os.environ['KIT'] = 'kit.data'",
        "import sys; sys.path.append('elsewhere')",
        "# kit.data",
        "\0\n../..\nimport \udcff",
    ],
)
def test_a_folder_that_nothing_adds_has_no_modules(lab, cli, line):
    hook = Package("kit", {"kit.pth": line.encode(errors="ignore")})
    python = lab.environment(hook, Package("other", moved(module("old", ""), "kit.data").files))

    assert subprocess.run([python / "bin/python", "-c", "import old"], check=False).returncode
    assert "no distribution or module is named 'old'" in cli("scan", "old", "--python", python).err


def test_a_package_stays_the_target_when_a_folder_inside_it_is_added(lab, reported):
    package = lab.native("kit", "int x;")
    package.files["kit.pth"] = "kit"

    assert reported("check", "--python", lab.environment(package)).outcomes == {"kit": "ok"}
