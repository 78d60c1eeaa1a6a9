"""Static TLS and crashes on aarch64, judged by the real loader under qemu.

``nox -s arm`` runs this file. It downloads qemu, Python and three releases of glibc. With
``-- -m slow`` it runs TensorFlow and xgboost, which takes some minutes.
"""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import arm
from tests.support.lab import Lab, Package, module, opens, site_packages
from wheelguard.binary import elf
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.linux.tls_reserve import TlsRequest, TlsReserve

pytestmark = [
    arm.needs_clang,
    pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba"),
]
#: Opens each list of libraries in a new process, and prints the first one that is refused.
OPEN_EACH = """
import ctypes, json, os, sys
for paths in json.load(sys.stdin):
    if not os.fork():
        for path in paths:
            try:
                ctypes.CDLL(path)
            except OSError as error:
                assert "cannot allocate memory in static TLS" in str(error), error
                break
        else:
            path = "none"
        os.write(1, f"{path}\\n".encode())
        os._exit(0)
    os.wait()
"""


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Replace the fixture that turns the network and the caches off."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    return arm.Emulator(Path(os.environ.get("ARM_FOLDER") or tmp_path_factory.mktemp("arm")))


def users_fixes(finding):
    return {f["kind"]: f["status"] for f in finding["fixes"] if f["audience"] == "user"}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    lab, choose, requests = Lab(tmp_path_factory.mktemp("libraries")), random.Random(1), []
    for number in range(24):
        is_required = number % 3 == 0
        size = choose.randrange(1, 700 if is_required else 400)
        alignment = choose.choice([1, 8, 16] if is_required else [1, 8, 16, 128])
        flags = ["-ftls-model=initial-exec"] * is_required
        path = arm.library(lab, f"lib{number}.so", arm.block(f"b{number}", size, alignment), *flags)
        parsed = elf.read(path.read_bytes())
        file = BinaryFile(str(path), path.name, None, parsed, (), frozenset(), None)
        requests.append(TlsRequest(file, file, is_required))
    return requests


@pytest.mark.parametrize(
    ("glibc", "share", "reserve"),
    [
        ("2.17", 4096, TlsReserve()),
        ("2.28", None, TlsReserve.tunable()),  # a rebuild of RHEL 8's, which has the backport
        ("2.34", None, TlsReserve.tunable()),
        ("2.34", 1024, TlsReserve.tunable(1024)),
    ],
)
def test_the_model_names_the_refused_library(emulator, libraries, tmp_path, glibc, share, reserve):
    choose = random.Random(2)
    orders = [choose.sample(libraries, choose.randrange(6, 20)) for _ in range(50)]
    output = subprocess.check_output(
        [emulator.environment(tmp_path / "env", glibc), "-Sc", OPEN_EACH],
        input=json.dumps([[each.file.path for each in order] for order in orders]),
        env={"GLIBC_TUNABLES": f"glibc.rtld.optional_static_tls={share}"} if share else {},
        text=True,
    )

    def predicted(order, slack):
        refusals = reserve.larger_by(slack).allocate(order)[1]
        return refusals[0].request.file.path if refusals else "none"

    # The model does not know the padding at start-up, which is the same for all orders.
    assert output.split() in [[predicted(each, slack) for each in orders] for slack in range(64)]
    assert 5 < output.split().count("none") < 45


def test_run_blames_the_package_that_took_the_room(emulator, lab, reported, tmp_path):
    python = emulator.environment(tmp_path / "env", "2.17", *arm.greedy_pair(lab))
    Path("main.py").write_text("import greedy\nimport needy\n")
    [finding] = reported("run", after=["--", python, "main.py"]).findings("error")

    assert (finding["rule"], finding["evidence"]) == ("static-tls", "proven")
    assert "greedy uses up the static TLS that needy needs" in finding["message"]
    assert users_fixes(finding) == {"reorder": "verified", "preload": "verified"}
    assert finding["fixes"][0]["apply"]["order"] == ["needy", "greedy"]


def test_a_newer_glibc_has_room(emulator, lab, reported, tmp_path):
    python = emulator.environment(tmp_path / "env", "2.34", *arm.greedy_pair(lab))
    result = reported("check", "greedy", "needy", "--python", python)

    assert (result.status, result.findings(rule="static-tls")) == (0, [])
    assert result.outcomes["greedy needy"] == "ok"


def test_a_backport_gets_the_tunable(emulator, lab, reported, tmp_path):
    needy = arm.with_blocks(lab, "needy", 1400, model="initial-exec")
    python = emulator.environment(tmp_path / "env", "2.28", arm.greedy_pair(lab)[0], needy)
    [finding] = reported("check", "greedy", "needy", "--python", python).findings("error")

    assert "glibc gives them up to 512 bytes" in finding["message"]
    assert users_fixes(finding) == {"reorder": "verified", "environment": "verified"}


def test_a_segfault_is_reported_as_one(emulator, lab, reported, tmp_path):
    library = arm.library(lab, "libwild.so", "void write_to(int *at) { *at = 1; }")
    source = opens(library.name, then="def go(): lib.write_to(None)")
    wild = Package("wild", {"wild/__init__.py": source, "wild/libwild.so": library})
    python = emulator.environment(tmp_path / "env", "2.17", wild)
    Path("main.py").write_text("import wild\nwild.go()\n")
    [finding] = reported("run", "--budget=1", after=["--", python, "main.py"]).findings("error")

    assert "SIGSEGV" in finding["message"]
    assert "main.py:2" in finding["message"]
    assert "qemu" not in finding["message"]


def assert_unsupported_cpu(reported, python, feature):
    """Check that both commands name the file and the feature for ``fast.lib.work()``."""
    Path("main.py").write_text("import fast\nfast.lib.work()\n")
    for result in (
        reported("run", "--budget=1", after=["--", python, "main.py"]),
        reported("check", "fast", "--python", python, "--probe=main.py", "--no-diagnose"),
    ):
        [finding] = result.findings("error")
        assert finding["rule"] == "unsupported-cpu"
        assert "fast/libfast.so ran the instruction" in finding["message"]
        assert f"which needs {feature}." in finding["message"]


def test_an_old_arm_lacks_atomics(emulator, lab, reported, tmp_path, monkeypatch):
    source = "int n; void work(void) { __atomic_fetch_add(&n, 1, __ATOMIC_SEQ_CST); }"
    library = arm.library(lab, "libfast.so", source, "-march=armv8.1-a")
    fast = Package("fast", {"fast/__init__.py": opens(library.name), "fast/libfast.so": library})
    monkeypatch.setenv("QEMU_CPU", "cortex-a53")
    python = emulator.environment(tmp_path / "env", "2.17", fast)
    assert_unsupported_cpu(reported, python, "LSE atomics")


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="emulates this host's own Python")
def test_an_old_x86_lacks_avx2(emulator, lab, reported):
    fast = lab.native("fast", 'void work(void) { __asm__("vpaddd %ymm0, %ymm1, %ymm2"); }')
    python = lab.environment(fast) / "bin/python"
    program = python.resolve()
    python.unlink()
    qemu = emulator.qemu("x86_64")
    python.write_text(f'#!/bin/sh\nexec "{qemu}" -cpu Nehalem -0 "$0" "{program}" "$@"\n')
    python.chmod(0o755)
    assert_unsupported_cpu(reported, python, "AVX2")


def test_a_hang_gets_its_stack(emulator, reported, tmp_path):
    python = emulator.environment(tmp_path / "env", "2.17", module("idle", ""))
    Path("main.py").write_text("import time\ntime.sleep(600)\n")
    result = reported("run", "--timeout=8", "--budget=1", after=["--", python, "main.py"])

    assert "was stopped at main.py:2" in result.findings("error")[0]["message"]


def test_a_hanging_import_gets_its_stack(emulator, reported, tmp_path):
    idle = module("idle", "import time\ntime.sleep(600)\n")
    python = emulator.environment(tmp_path / "env", "2.17", idle)
    result = reported("check", "idle", "--python", python, "--timeout=10", "--no-diagnose")

    assert result.outcomes["idle"] == "timeout"
    assert "idle/__init__.py" in json.dumps(result.run("idle"))


@pytest.fixture(scope="module")
def tensorflow(emulator):
    """The pair of dmlc/xgboost issue 8488. xgboost imports scikit-learn, which is refused first."""
    python = emulator.environment(emulator.folder / "tensorflow", "2.17")
    site = site_packages(emulator.folder / "tensorflow")
    wheels = ["tensorflow-aarch64==2.9.3", "xgboost==1.7.1", "scikit-learn==1.6.1", "numpy==1.23.5"]
    target = ["--target", site, "--python-platform=aarch64-manylinux_2_17", "--only-binary=:all:"]
    install = [sys.executable, "-m", "uv", "pip", "install", f"--python-version={arm.PYTHON}"]
    subprocess.run([*install, *target, *wheels], check=True)
    # Compiling is slow under emulation. Some files are for other versions of Python.
    command = [emulator.host_python(), "-m", "compileall", "-qq", "-x", "/tests?/|_test.py", site]
    subprocess.run(command, check=False)
    return python


@pytest.mark.slow
@pytest.mark.parametrize("command", ["scan", "run", "check"])
def test_tensorflow_and_xgboost(tensorflow, reported, command):
    """A proof would import TensorFlow some twenty times, so there is no time for one."""
    Path("main.py").write_text("import tensorflow\nimport xgboost\n")
    targets = ["tensorflow", "xgboost", "--python", tensorflow]
    if command == "run":
        result = reported("run", "--budget=1", after=["--", tensorflow, "main.py"])
    else:
        options = ["--no-diagnose", "--timeout=900", "--jobs=1"] * (command == "check")
        result = reported(command, *targets, *options)
    print(json.dumps(result["findings"], indent=1), result.outcomes)
    [finding] = result.findings(rule="static-tls")

    assert finding["distributions"] == ["tensorflow-aarch64", "xgboost"]
    assert finding["fixes"][0]["apply"]["order"] == ["xgboost", "tensorflow"]
    assert users_fixes(finding).keys() == {"reorder", "preload"}
    if command == "check":
        assert result.outcomes["xgboost tensorflow"] == "ok"
