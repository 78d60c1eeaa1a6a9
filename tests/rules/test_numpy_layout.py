"""Extensions that import under NumPy 2, and read its data types with the layout of NumPy 1."""

import shutil

import pytest

from tests.support.lab import Package, opens
from tests.support.results import loud
from tests.support.specimens import extension, refuse

# NumPy 2 put its flags where the item size was.
LAYOUTS = {
    1: "struct dtype { int number, size; };",
    2: "struct dtype { int number; int flags; long size; };",
}
OLD_PYBIND11 = ["pybind11 numpy support requires numpy >= 1.7.0", "numpy.core.multiarray"]
SNAPSHOT = [OLD_PYBIND11[0], "NumpyVersion", "numpy._core", "numpy.core", "numpy.bool_"]
NEW_PYBIND11 = [*SNAPSHOT, "numpy.bool"]
NEW_HEADERS = ["module compiled against ABI version 0x%x", "numpy._core._multiarray_umath"]
RETURNS_ARRAY = "({int}) -> numpy.ndarray[numpy.float64]"
PROBE = "import ramps\nassert ramps.ramp(3) == [0, 1, 2]\n"


def numpy_like(lab, version):
    source = LAYOUTS[int(version[0])] + "struct dtype float64 = {.number = 12, .size = 8};"
    name = "_core/_multiarray_umath.so"
    files = {"numpy/__init__.py": opens(name), f"numpy/{name}": lab.compile("core.so", source)}
    return Package("numpy", files, version)


def ramps(lab, *texts, layout=1, on_import="", then=""):
    """``ramp`` fills an array whose stride is the item size, as the given layout has it."""
    constants = ", ".join(f'"{text}"' for text in ("_ARRAY_API", *texts))
    source = f"""{LAYOUTS[layout]} const char *texts[] = {{{constants}}};
        long stride(struct dtype *type) {{ return type->size; }}"""
    then += """
import ctypes, numpy
def ramp(count):
    stride = ctypes.CDLL(core.__file__).stride(numpy.lib.float64)
    return [index * stride // 8 for index in range(count)]
"""
    return extension(lab, "ramps", source, on_import, then=then)


@pytest.mark.parametrize(
    ("texts", "severity"),
    [
        ([*OLD_PYBIND11, RETURNS_ARRAY], "error"),
        ([*OLD_PYBIND11, "({%}) -> Tuple[int, numpy.ndarray]"], "error"),
        ([*OLD_PYBIND11, "() -> scipy.sparse.csc_matrix[numpy.float64]"], "error"),
        ([*OLD_PYBIND11, *NEW_HEADERS, RETURNS_ARRAY], "error"),
        ([*SNAPSHOT, RETURNS_ARRAY], "error"),
        ([*OLD_PYBIND11, "({numpy.ndarray[numpy.float64]}) -> float"], "warning"),
        ([*OLD_PYBIND11, "() -> numpy.ndarray[numpy.float64[m, 1]]"], "warning"),
        (["numpy.core.multiarray"], "warning"),
    ],
    ids=["array", "tuple", "sparse", "new headers", "snapshot", "argument", "eigen", "rust"],
)
def test_scan_gives_an_error_only_if_arrays_are_returned(lab, scan, texts, severity):
    package = ramps(lab, *texts)
    result = scan(numpy_like(lab, "2.1.0"), package)

    assert loud(result) == [("numpy-abi", severity)]
    assert result.findings(severity)[0]["distributions"] == ["numpy", "ramps"]
    assert loud(scan(numpy_like(lab, "1.26.4"), package)) == []


@pytest.mark.parametrize(
    "texts",
    [
        [*NEW_PYBIND11, RETURNS_ARRAY],
        [*NEW_HEADERS, "numpy.core.multiarray failed to import"],
        ["numpy.corenumpy._core", "numpy.core.multiarray"],
        ["__pybind11_internals_v4_gcc__", "numpy.bool_", RETURNS_ARRAY],
    ],
    ids=["pybind11 2.12", "cython", "rust", "pybind11 without numpy.h"],
)
def test_other_bindings_are_harmless(lab, scan, texts):
    assert loud(scan(numpy_like(lab, "2.1.0"), ramps(lab, *texts, layout=2))) == []


def test_the_right_layout_passes_the_probe(lab, check):
    packages = numpy_like(lab, "2.1.0"), ramps(lab, *NEW_PYBIND11, RETURNS_ARRAY, layout=2)

    assert loud(check(*packages, probe=PROBE)) == []


@pytest.mark.parametrize("texts", [[*OLD_PYBIND11, RETURNS_ARRAY], ["numpy.core.multiarray"]])
def test_a_failed_assertion_is_blamed_on_the_layout(lab, check, run, texts):
    packages = numpy_like(lab, "2.1.0"), ramps(lab, *texts)

    assert loud(check(*packages)) == [("numpy-abi", "warning")]
    assert loud(check(*packages, probe=PROBE)) == [("numpy-abi", "error")]
    assert loud(run(PROBE, *packages)) == [("numpy-abi", "error")]


def test_other_failures_are_not_blamed_on_the_layout(lab, check, run):
    numpy = numpy_like(lab, "2.1.0")
    texts = [*OLD_PYBIND11, RETURNS_ARRAY]
    broken = ramps(lab, *texts, then="raise RuntimeError('no licence')")

    assert check(numpy, broken).errors == ["unexplained-failure"]
    script = "import ramps\nassert 1 + 1 == 3"
    assert run(script, numpy, ramps(lab, *texts)).errors == ["unexplained-failure"]


def test_a_build_for_numpy_1_only(lab, check, scan):
    message = "This extension was built with PYBIND11_NUMPY_1_ONLY defined"
    package = ramps(lab, *NEW_PYBIND11, on_import=refuse(f'"{message}"'))
    packages = numpy_like(lab, "2.1.0"), package

    assert check(*packages).errors == scan(*packages).errors == ["numpy-abi"]


@pytest.mark.slow
def test_numpy_1_is_a_verified_pin(lab, check, monkeypatch, tmp_path):
    (tmp_path / "index").mkdir()
    shutil.move(lab.wheel(numpy_like(lab, "1.26.4")), tmp_path / "index")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "index"))
    packages = numpy_like(lab, "2.1.0"), ramps(lab, *OLD_PYBIND11, RETURNS_ARRAY)

    [finding] = check(*packages, probe=PROBE, options=["--try-pins"]).findings("error")

    pin = finding["fixes"][0]
    assert (pin["status"], pin["apply"]["requirements"]) == ("verified", ["numpy==1.26.4"])
