"""A cached result belongs to the code that computed it, wherever that code is installed."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

from packaging.requirements import Requirement

import wheelguard
from wheelguard.commands.scan.code_state import DEPENDENCIES, code_state

#: These install packages, read or edit projects, or show a finished report.
NO_PART_IN_A_SCAN = {
    "cyclonedx_python_lib",
    "jinja2",
    "jsonschema",
    "packageurl_python",
    "pillow",
    "platformdirs",
    "poetry_core",
    "rich",
    "tomlkit",
    "uv",
}


def state_with(folder):
    """Return the state in a new process that imports from ``folder`` first."""
    code = "from wheelguard.commands.scan.code_state import code_state; print(code_state())"
    output = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(folder)},
        text=True,
    )
    return output.strip()


def test_a_copy_of_wheelguard_has_the_same_state_until_a_file_differs(tmp_path):
    copy = tmp_path / "wheelguard"
    shutil.copytree(Path(wheelguard.__file__).parent, copy, copy_function=shutil.copyfile)
    assert state_with(tmp_path) == code_state()

    schema = copy / "report.schema.json"
    schema.write_bytes(schema.read_bytes().swapcase())
    assert state_with(tmp_path) != code_state()


def test_a_dependency_counts_by_its_release_or_else_by_its_contents(tmp_path):
    source = tmp_path / "elftools/common.py"
    source.parent.mkdir()
    source.with_name("__init__.py").touch()
    source.write_text("one = 1")
    states = [code_state(), state_with(tmp_path)]
    source.write_text("one = 2")
    states.append(state_with(tmp_path))
    metadata = tmp_path / "pyelftools-0.1.dist-info"
    metadata.mkdir()
    states.append(state_with(tmp_path))
    assert len(set(states)) == len(states)

    metadata.rename(tmp_path / f"pyelftools-{importlib.metadata.version('pyelftools')}.dist-info")
    assert state_with(tmp_path) == code_state()


def test_no_dependency_is_forgotten():
    names = set()
    for line in importlib.metadata.requires("wheelguard"):
        if "extra ==" not in line:
            names.add(Requirement(line).name.replace("-", "_").replace(".", "_"))
    assert names - NO_PART_IN_A_SCAN <= DEPENDENCIES.keys()
