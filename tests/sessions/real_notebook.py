"""A real notebook that imports decord and then decodes a PNG gets the cell, the cause and fixes.

``nox -s notebook`` runs this file. It downloads Jupyter and the wheels of a scenario.
"""

import dataclasses
import json
import os
from pathlib import Path

import pytest

from tests.support.manual import ROOT
from wheelguard.commands.matrix import scenario
from wheelguard.commands.matrix.environment import environment

SCENARIO = ROOT / "matrix/decord-opencv.toml"
JUPYTER = ("ipykernel", "nbclient", "papermill")
DECODING = [
    "import decord",
    "%env UNUSED=1\nimport numpy\nimport cv2",
    "pixels = (numpy.arange(64 * 64 * 3) % 251).astype('uint8').reshape(64, 64, 3)\n"
    "_, png = cv2.imencode('.png', pixels)",
    "%%time\nimage = cv2.imdecode(png, 1)\nassert image is not None, 'no image'",
]


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Replace the fixture that turns the network and the caches off."""
    monkeypatch.chdir(tmp_path)
    for name in ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture(scope="module")
def programs():
    [(case, _)] = scenario.collect([str(SCENARIO)], with_slow=True)
    with environment(
        dataclasses.replace(case, requirements=(*case.requirements, *JUPYTER))
    ) as folder:
        yield folder / "bin"


@pytest.fixture
def execute(programs, reported, monkeypatch):
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)

    def run(cells, *command):
        empty = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        notebook = {
            "nbformat": 4,
            "nbformat_minor": 4,
            "metadata": {
                "kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}
            },
            "cells": [{**empty, "source": cell} for cell in cells],
        }
        Path("work.ipynb").write_text(json.dumps(notebook))
        return reported("run", after=["--", *(command or ["jupyter", "execute", "work.ipynb"])])

    return run


@pytest.mark.parametrize(
    "command",
    [(), ("papermill", "work.ipynb", "out.ipynb", "-p", "x", "1")],
    ids=["jupyter", "papermill"],
)
def test_the_cell_the_cause_and_verified_fixes(execute, command):
    result = execute(DECODING, *command)
    (error,) = result.findings("error")
    assert (result.status, error["rule"], error["evidence"]) == (1, "split-library", "proven")
    assert "fails at work.ipynb:cell 4:3." in error["message"]
    assert [origin["imports"][0]["location"] for origin in error["origins"]] == [
        {"file": "work.ipynb:cell 1", "line": 1},
        {"file": "work.ipynb:cell 2", "line": 3},
    ]
    verified = {fix["kind"] for fix in error["fixes"] if fix["status"] == "verified"}
    assert verified >= {"reorder", "load-local", "preload"}

    # As a user would, paste the first fix into a new first cell.
    code = error["fixes"][0]["text"].partition("\n")[2]
    assert execute([code, *DECODING], *command).status == 0


def test_a_kernel_that_dies(execute):
    (error,) = execute(["import ctypes", "\nctypes.string_at(0)"]).findings("error")
    assert error["location"] == {"file": "work.ipynb:cell 2", "line": 2}
    assert "SIGSEGV" in error["message"]
