"""A scan uses its cache whenever it can, and runs only the steps that a change can alter."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import auditwheel
import pytest

from tests.support.lab import Package, module, opens, site_packages
from tests.support.specimens import split_pair
from wheelguard.commands.scan import step_runner

#: Runs a command, and prints the digest of every step's call, and whether the step had to run.
LOGGED_SCAN = """
import json, sys
from wheelguard.cli import main
from wheelguard.commands.scan.step_cache import CachedSteps

real_get = CachedSteps.get
found = {}

def get(cached, key, method):
    step = real_get(cached, key, method)
    found[key] = step is not None
    return step

CachedSteps.get = get
main(sys.argv[1:])
print(json.dumps(found))
"""


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def steps_run(cache, monkeypatch):
    """The method and the first argument of each step that runs."""
    steps = []
    real_run_call = step_runner.StepRunner._run_call

    def run_call(runner, call):
        steps.append((call.method.__name__, call.arguments[0]))
        return real_run_call(runner, call)

    monkeypatch.setattr(step_runner.StepRunner, "_run_call", run_call)
    monkeypatch.setattr(step_runner, "usable_cores", lambda: 1)
    return steps


def steps_in_new_process(arguments, seed):
    """Tell for each step whether it was cached. There are no steps if the report was cached."""
    command = [sys.executable, "-c", LOGGED_SCAN, "scan", *arguments]
    output = subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": str(seed)})
    return json.loads(output.splitlines()[-1])


def crowded_packages(lab):
    """So many packages contend for one name that only some of the pairs are modelled."""
    source = "int calls; int shared(void) { return ++calls; } int use(void) { return shared(); }"
    library = lab.compile("libown.so", source, "-Wl,-soname,")
    packages = list(split_pair(lab))
    for number in range(24):
        name = f"p{number}"
        code = opens("own.so", "RTLD_LOCAL" if number % 4 else "RTLD_GLOBAL")
        packages.append(Package(name, {f"{name}/__init__.py": code, f"{name}/own.so": library}))
    return packages


@pytest.mark.parametrize("kind", ["environment", "folder", "wheels"])
def test_no_key_depends_on_the_order_of_a_set(lab, cache, kind):
    if kind == "wheels":
        tag = f"py2.py3-none-linux_{os.uname().machine}.manylinux2014_{os.uname().machine}"
        arguments = [lab.wheel(package, tag) for package in split_pair(lab)]
    elif kind == "folder":
        arguments = [site_packages(lab.environment(*split_pair(lab)))]
    else:
        arguments = [lab.environment(*crowded_packages(lab))]

    first = steps_in_new_process(arguments, seed=1)
    assert first
    assert not steps_in_new_process(arguments, seed=2)
    if kind != "wheels":  # they have no cache of steps
        shutil.rmtree(cache / "scans")
        assert steps_in_new_process(arguments, seed=3) == dict.fromkeys(first, True)


def test_a_new_hard_link_to_a_dependency_is_no_change(lab, cache, monkeypatch, tmp_path):
    """uv links every environment's files to its cache, and each link sets a file's change time."""
    copy = tmp_path / "path/auditwheel"
    shutil.copytree(Path(auditwheel.__file__).parent, copy)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    wheel = lab.wheel(module("pure", ""))
    assert steps_in_new_process([wheel], seed=1)

    os.link(copy / "__init__.py", tmp_path / "other environment")
    assert not steps_in_new_process([wheel], seed=1)


def test_an_extra_changes_no_audit(lab, reported, steps_run):
    user = lab.native("user", "int x;")
    user.requires = ["plots; extra == 'all'", "strict<2"]
    environment = lab.environment(user, module("plots", ""), module("strict", ""))
    site = site_packages(environment)
    assert not reported("scan", environment, "user")["findings"]

    steps_run.clear()
    (site / "plots/__init__.py").write_text("changed = True")
    reported("scan", environment, "user")
    assert steps_run == [("compare_requirements", "user")]

    (site / "strict-1.0.dist-info/METADATA").write_text("Name: strict\nVersion: 2\n")
    [finding] = reported("scan", environment, "user")["findings"]
    assert finding["rule"] == "version-mismatch"


def test_a_package_with_a_script_provides_no_other_module(lab, reported, steps_run):
    user = lab.native("user", "int x;", then="ctypes.CDLL(find().name)")
    tool = Package("tool", {"tool/__init__.py": "", "../../../bin/tool": ""})
    environment = lab.environment(user, tool)
    reported("scan", environment, "user")

    steps_run.clear()
    (site_packages(environment) / "tool/__init__.py").write_text("changed = True")
    reported("scan", environment, "user")
    assert not steps_run


def test_a_library_of_the_same_name_elsewhere_changes_no_import(lab, reported, steps_run):
    library = lab.compile("libown.so", "int x;")
    packages = []
    for name in ("one", "two"):
        files = {f"{name}/__init__.py": opens("own.so", "RTLD_LOCAL"), f"{name}/own.so": library}
        packages.append(Package(name, files))
    environment = lab.environment(*packages)
    reported("scan", environment)

    steps_run.clear()
    os.utime(site_packages(environment) / "two/own.so")
    reported("scan", environment)
    assert {name for _method, name in steps_run} == {"two"}


def test_a_folder_that_has_moved_behind_a_link_is_a_change(lab, reported, cache, tmp_path):
    """Its files keep their stamps, but its run path now leads elsewhere."""
    needy = lab.native("needy", "int g;", lab.compile("libpart.so.1", "int h;"))
    environment = lab.environment(needy)
    before = reported("scan", environment)

    package = site_packages(environment) / "needy"
    package.rename(tmp_path / "needy")
    package.symlink_to(tmp_path / "needy")
    after = reported("scan", environment)
    assert after == reported("scan", environment, "--no-cache") != before
