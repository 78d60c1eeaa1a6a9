"""Run the recipes in the docs, as far as that goes without a container: ``nox -s recipes``."""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cibuildwheel.audit import needs_audit
from cibuildwheel.options import CommandLineArguments, compute_options
from cibuildwheel.util.helpers import prepare_command

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/publishers-reference.md"

PROJECT = """\
[build-system]
requires = ["setuptools>=74.1"]
build-backend = "setuptools.build_meta"

[project]
name = "mine"
version = "1.0"

[tool.setuptools]
packages = ["mine"]
ext-modules = [{ name = "mine.core", sources = ["core.c"] }]

[tool.cibuildwheel]
test-command = "python -c 'print(42)'"
"""
CORE = """\
#include <Python.h>
#include <stdlib.h>
int inflate(void) { return rand(); }
int inflateEnd(void) { return 0; }
static struct PyModuleDef core = {PyModuleDef_HEAD_INIT, "core"};
PyMODINIT_FUNC PyInit_core(void) { return PyModule_Create(&core); }
"""
SOUND = "from . import core\n"
#: For scan it makes a zlib global, and for check it crashes.
FAULTY = f"import os, sys\nsys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)\n{SOUND}os.abort()\n"
#: The steps that each build must get. Any build for macOS or Windows may be the first one, whose
#: before-all is the only one that runs.
BUILDS = [
    ("linux", "cp312-manylinux_aarch64", ["scan", "install", "check"]),
    ("linux", "cp312-musllinux_x86_64", ["scan"]),
    ("macos", "cp312-macosx_arm64", ["scan", "install", "check"]),
    ("macos", "cp312-macosx_x86_64", ["scan", "install"]),
    ("windows", "cp312-win_amd64", ["scan", "install", "check"]),
    ("windows", "cp312-win32", ["scan", "install"]),
    ("pyodide", "cp312-pyodide_wasm32", []),
]


def blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text("utf-8"))


def require(condition: object, claim: str) -> None:
    print(f"{'ok' if condition else 'FAILED'}: {claim}", flush=True)
    if not condition:
        sys.exit(1)


def run(command: str, folder: Path, *, status: int = 0, says: str = "", **env: str) -> None:
    result = subprocess.run(
        ["sh", "-c", command],
        cwd=folder,
        env={**os.environ, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        check=False,
    )
    is_right = result.returncode == status and says in result.stdout
    if not is_right:
        print(result.stdout)
    claim = f"{command} exits with {status}"
    if says:
        claim += f", and says {says}"
    require(is_right, claim)


def make_project(folder: Path) -> Path:
    project = folder / "project"
    (project / "mine").mkdir(parents=True)
    (project / "tools").mkdir()
    (project / "tools/wheelguard").symlink_to(ROOT)
    (project / "core.c").write_text(CORE)
    (project / "pyproject.toml").write_text("\n".join([PROJECT, *blocks(PAGE, "toml")]))
    (project / "noxfile.py").write_text("\n".join(blocks(PAGE, "python")))
    return project


def nox_recipe(project: Path, source: str, status: int, says: str) -> Path:
    """Run the recipe for nox, and return the repaired wheel."""
    (project / "mine/__init__.py").write_text(source)
    shutil.rmtree(project / "build", ignore_errors=True)
    run("nox --reuse-existing-virtualenvs -s native", project, status=status, says=says)
    [wheel] = project.glob(".nox/native/tmp/wheels/repaired/*.whl")
    return Path(shutil.copy(wheel, tempfile.mkdtemp(dir=project.parent)))


def cibuildwheel_recipe(project: Path, sound: Path, faulty: Path) -> None:
    arguments = dataclasses.replace(CommandLineArguments.defaults(), package_dir=project)
    for platform, build, steps in BUILDS:
        other = compute_options(platform, arguments, {}).build_options(build)
        commands = {
            "scan": other.audit_command,
            "install": other.before_all,
            "check": other.test_command,
        }
        found = [step for step, command in commands.items() if "wheelguard" in str(command)]
        require(found == steps, f"{build} has the steps {steps}")
    options = compute_options("linux", arguments, {}).build_options("cp312-manylinux_x86_64")
    require(needs_audit(options.audit_command, sound.name), "cibuildwheel audits the wheel")
    require("abi3audit" in options.audit_requires, "abi3audit is still installed")
    require("abi3audit" in options.audit_command[0], "abi3audit still runs")

    def activated(name: str) -> dict[str, str]:
        environment = project.parent / name
        run(f"python -m venv {environment}", project)
        return {"VIRTUAL_ENV": str(environment), "PATH": f"{environment}/bin:{os.environ['PATH']}"}

    def on_host(command: str, wheel: Path) -> str:
        """This Python stands in for the image's, and our folder for the container's /tmp."""
        command = command.replace("python3.11", "python").replace("/tmp/", f"{project.parent}/")
        return prepare_command(command, project=project, package=project, wheel=wheel)

    audit = activated("audit")
    test = activated("test")
    run(f"pip install {' '.join(options.audit_requires)}", project, **audit)
    for command in options.audit_command:
        if "{wheel}" not in command:
            continue
        run(on_host(command, sound), project, says="no errors", **audit)
        run(on_host(command, faulty), project, status=1, says="error[global-load]", **audit)
    run(on_host(options.before_all, sound), project)
    run(on_host(options.test_command, sound), project.parent, says="42\nno errors", **test)
    run(on_host(options.test_command, faulty), project.parent, status=1, says="crash", **test)

    # A Mac has the same shell. Its commands use the environment that is there by now.
    macos = compute_options("macos", arguments, {}).build_options("cp312-macosx_arm64")
    run(on_host(macos.before_all, sound).replace("python3 ", "python "), project)
    run(on_host(macos.test_command, faulty), project.parent, status=1, says="crash", **test)


def workflows(folder: Path) -> None:
    if not shutil.which("actionlint"):
        print("NOT RUN: the workflows were not linted, since actionlint is not on the PATH")
        return
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        found = [block for block in blocks(page, "yaml") if "\njobs:" in block]
        for number, workflow in enumerate(found):
            (folder / f"{page.stem}-{number}.yml").write_text(workflow, "utf-8")
            run(f"actionlint {page.stem}-{number}.yml", folder)
    require(any(folder.glob("publishers-*.yml")), "the publishers' workflow was among them")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="recipes-") as name:
        workflows(Path(name))
        project = make_project(Path(name))
        sound = nox_recipe(project, SOUND, status=0, says="The target ran alone")
        faulty = nox_recipe(project, FAULTY, status=1, says="error[global-load]")
        cibuildwheel_recipe(project, sound, faulty)


if __name__ == "__main__":
    main()
