"""The advice for publishers on real libraries. Run by `nox -s advice`; it downloads them."""

import fnmatch
import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.lab import Package, site_packages
from wheelguard.binary import elf
from wheelguard.binary.elf.symbols import STV_HIDDEN
from wheelguard.commands.check.command import check_workspace
from wheelguard.commands.check.setup import CheckOptions, CheckSetup
from wheelguard.commands.matrix import host
from wheelguard.install import scratch
from wheelguard.install.global_loaders import global_loaders

x86_only = pytest.mark.skipif(
    platform.machine() != "x86_64",
    reason="decord has wheels only for x86_64, and the global loaders were measured there",
)
#: Writes a PNG of grey pixels, and reads it back.
EXTENSION = """
#include <Python.h>
#include <png.h>

static PyObject *round_trip(PyObject *self, PyObject *pixels) {
    char file[4096], result[64];
    png_alloc_size_t size = sizeof file;
    png_image out = {NULL, PNG_IMAGE_VERSION, 8, 8, PNG_FORMAT_GRAY};
    png_image in = {NULL, PNG_IMAGE_VERSION};
    if (!png_image_write_to_memory(&out, file, &size, 0, PyBytes_AsString(pixels), 0, NULL))
        return PyErr_Format(PyExc_ValueError, "libpng: %s", out.message);
    if (!png_image_begin_read_from_memory(&in, file, size)
        || !png_image_finish_read(&in, NULL, result, 0, NULL))
        return PyErr_Format(PyExc_ValueError, "libpng: %s", in.message);
    return PyBytes_FromStringAndSize(result, sizeof result);
}

static PyMethodDef methods[] = {{"round_trip", round_trip, METH_O}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "core", NULL, -1, methods};
PyMODINIT_FUNC PyInit_core(void) { return PyModule_Create(&definition); }
"""
PROBE = "import greypng; assert greypng.round_trip(bytes(range(64))) == bytes(range(64))"
#: Binds every reference of every extension module, also of those that no probe imports.
OPEN_ALL = """
import ctypes, os, pathlib, NAME
for file in pathlib.Path(NAME.__file__).parent.rglob("*.cpython-*.so"):
    ctypes.CDLL(str(file), os.RTLD_NOW)
"""


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Unlike the other tests, these use the network and the caches."""
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def python():
    """An interpreter that links the system's zlib would hide the split."""
    try:
        return host.interpreter_for("3.12", ("libz.so.1",)).executable
    except host.UnfitHostError as reason:
        pytest.skip(str(reason))


def wheelguard(*arguments):
    command = [sys.executable, "-m", "wheelguard", *map(str, arguments), "--format=json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout, result.stderr
    Path(f"{arguments[0]}-{len([*Path().glob('*.json')])}.json").write_text(result.stdout)
    return result.returncode, json.loads(result.stdout)


def found(report, **keys):
    return [each for each in report["findings"] if keys.items() <= each.items()]


def environment(python, *requirements):
    scratch.create(folder := Path("env").absolute(), python)
    scratch.install(folder, requirements)
    return folder


@pytest.fixture
def build(lab, python):
    """Build the wheel with conda-forge's archives. Debian's are not position independent."""
    if not shutil.which("micromamba"):
        pytest.skip("needs the program micromamba")
    prefix = lab.folder / "static"
    packages = ["zlib=1.3", "libpng=1.6.59"]
    subprocess.run(
        ["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", *packages], check=True
    )
    query = "import sysconfig; print(sysconfig.get_path('include'), end='')"
    headers = subprocess.check_output([python, "-c", query], text=True)
    options = [
        f"-I{headers}",
        f"-I{prefix}/include",
        prefix / "lib/libpng16.a",
        prefix / "lib/libz.a",
    ]

    def run(*flags):
        core = lab.compile("core.so", EXTENSION, *options, "-lm", *flags)
        files = {"greypng/__init__.py": "from .core import round_trip", "greypng/core.so": core}
        return lab.wheel(Package("greypng", files))

    return run


@x86_only
def test_a_leak_fails_beside_its_neighbour(lab, build, python):
    probe = lab.file("probe.py", PROBE)
    status, report = wheelguard(
        "check", build(), "--with-popular", "--probe", probe, "--python", python
    )

    [error] = found(report, severity="error")
    assert (status, error["rule"], error["evidence"]) == (1, "split-library", "proven")
    assert (error["library"], error["distributions"]) == ("zlib", ["decord", "greypng"])
    assert ("greypng", "verified") in {(f["distribution"], f["status"]) for f in error["fixes"]}


@x86_only
def test_the_script_ends_the_leak(lab, build, python):
    [leak] = found(wheelguard("scan", build())[1], rule="leaked-symbols", library="zlib")
    assert "decord 0.6.0" in leak["message"]
    script = lab.file("exports.map", leak["fixes"][1]["text"].partition("\n")[2])
    wheel = build(f"-Wl,--version-script={script}")
    assert not found(wheelguard("scan", wheel)[1], rule="leaked-symbols")

    options = ["--with=decord==0.6.0", "--probe", lab.file("probe.py", PROBE), "--python", python]
    status, report = wheelguard("check", wheel, "decord", *options)
    assert (status, {run["outcome"] for run in report["runs"]}) == (0, {"ok"})
    assert ["decord", "greypng"] in [run["order"] for run in report["runs"]]


def test_pillow_passes_beside_its_neighbours(python):
    """On Arm, the report lists decord as skipped."""
    options = ["--with=pillow==13.0.0", "--with-popular", "--python", python]
    status, report = wheelguard("check", "pillow", *options)

    assert status == 0
    assert "decord 0.6.0" in report["coverage"] or platform.machine() != "x86_64"


@pytest.mark.parametrize(
    ("name", "version", "gone"),
    [("rasterio", "1.5.2", {"zstd", "lz4"}), ("pyarrow", "27.0.0", {"openssl", "re2"})],
)
def test_a_copy_works_with_the_scripts_effect(lab, python, name, version, gone):
    folder = environment(python, f"{name}=={version}")

    def leaks():
        report = wheelguard("scan", name, "--python", folder, "--no-cache")[1]
        assert not found(report, rule="unmangled-soname")
        findings = found(report, rule="leaked-symbols")
        return {each["library"]: each for each in findings if each["library"]}

    scripted = {library: each for library, each in leaks().items() if each["fixes"][1:]}
    assert scripted.keys() >= (gone if platform.machine() == "x86_64" else set())
    for leak in scripted.values():
        [copy], [_, fix] = leak["copies"], leak["fixes"]
        hide(site_packages(folder) / copy["file"], fix["text"].partition("\n")[2])
    assert leaks().keys().isdisjoint(scripted)

    probe = lab.file("open_all.py", OPEN_ALL.replace("NAME", name))
    status, report = wheelguard("check", name, "--python", folder, "--probe", probe)
    outcomes = {probe["name"]: probe["outcome"] for probe in report["runs"][0]["probes"]}
    assert (status, set(outcomes.values())) == (0, {"ok"})
    assert any(each.startswith(name) for each in outcomes)


def hide(file, script):
    """Make local what the script does not export. uv links the old file to its cache."""
    patterns = script.partition("global:")[2].partition("local:")[0].replace(";", " ").split()
    data = bytearray(file.read_bytes())
    symbols = elf.read(bytes(data)).symbols
    kept = {name for pattern in patterns for name in fnmatch.filter(symbols.exports, pattern)}
    for at in symbols.visibility_offsets(symbols.exports - kept):
        data[at - 1 : at + 1] = data[at - 1] & 0xF, STV_HIDDEN
    file.unlink()
    file.write_bytes(data)


@x86_only
@pytest.mark.parametrize("loader", global_loaders(), ids=lambda each: each.name)
def test_a_known_package_makes_its_libraries_global(loader, python, tmp_path):
    folder = environment(python, f"{loader.name}=={loader.version}", *loader.requirements)
    options = CheckOptions([loader.module], str(folder), diagnose=False)
    (work := tmp_path / "work").mkdir()
    setup = CheckSetup(options, work)
    _, runs = check_workspace(setup, setup.prepare(work), work)

    loads = next(record for record in runs.records if record.order).bindings.global_loads
    files = [runs.executor.search.catalog.get(path) for load in loads for path in load.paths]
    copies = [each for f in files if f and f.owner for each in f.libraries if each.exported]
    names = {each.signature.family.name for each in copies}
    versions = {(each.signature.family.name, each.version) for each in copies}
    assert names == loader.libraries.keys()
    assert versions >= {each for each in loader.libraries.items() if each[1]}
