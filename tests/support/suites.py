"""Projects whose test suites use the pytest plugin.

Tests import this before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import json
import re
import shutil

import pytest

from tests.support.lab import Lab, module
from tests.support.specimens import split_pair
from wheelguard.plugin import client, worker
from wheelguard.plugin.jobs import job_from_data

FINDING = "error[split-library]: import new fails when old is imported first (proven)"
WARNING = "PytestWarning: global-load: old opens"


@pytest.fixture(scope="session")
def plugin_packages(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("plugin"))
    pair = split_pair(lab)
    (lab.folder / "index").mkdir()
    for package in pair:
        shutil.move(lab.wheel(package), lab.folder / "index")
    others = [
        module("broken", "raise ValueError('no good')"),
        *(module(name, "") for name in "abc"),
    ]
    return lab.environment(*pair, *others), lab.folder / "index"


@pytest.fixture
def python_option(plugin_packages):
    return f"--wheelguard-python={plugin_packages[0]}"


@pytest.fixture
def suite(pytester, python_option, monkeypatch):
    """Run pytest in an empty project. To save time, the worker's jobs run in this process."""

    def ask(kind, options, **fields):
        answer = worker.run_job(job_from_data(kind, json.loads(json.dumps(fields))), options)
        return json.loads(json.dumps(answer))

    monkeypatch.setattr(client, "ask", ask)
    return lambda *arguments: pytester.runpytest_inprocess(
        python_option, "-p", "no:xdist", *arguments
    )


def outcomes(result):
    found = re.findall(r"(?m)^(\S+::\S+) ([A-Z]+)\b", result.stdout.str())
    return {node.partition("::")[2]: outcome for node, outcome in found}


def collected(result):
    return [line.partition("::")[2] for line in result.outlines if re.fullmatch(r"\S+::\S+", line)]
