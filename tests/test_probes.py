"""The built-in probes. Those of packages that are not installed here run in `nox -s conflicts`."""

import io
import sys

import numpy as np
import pytest
from lab import Package, module
from PIL import Image

from wheelguard.runner.samples import make_samples


def probes(run):
    return {probe["name"]: probe["outcome"] for probe in run["probes"]}


def test_real_pillow_by_its_distribution_name(reported):
    result = reported("check", "Pillow", "--python", sys.executable)

    assert result.status == 0
    outcomes = probes(result.run("PIL.Image"))
    assert {"PIL.Image.open:png", "PIL.Image.open:jpeg", "zlib.round-trip:zlib"} < outcomes.keys()
    assert set(outcomes.values()) == {"ok"}


def spoiled_pillow(reported, lab, monkeypatch, source):
    folder = lab.file("spoil.py", "from PIL import Image\n" + source).parent
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return reported("check", "spoil", "PIL.Image", "--orders=given", "--python", sys.executable)


def test_one_wrong_byte_fails_png_and_not_jpeg(reported, lab, monkeypatch):
    source = (
        "real = Image.Image.tobytes\n"
        "Image.Image.tobytes = lambda self: bytes([real(self)[0] ^ 1]) + real(self)[1:]"
    )
    result = spoiled_pillow(reported, lab, monkeypatch, source)

    outcomes = probes(result.run("spoil", "PIL.Image"))
    assert (outcomes["PIL.Image.open:png"], outcomes["PIL.Image.open:jpeg"]) == (
        "wrong-result",
        "ok",
    )
    assert (result.status, result.outcomes["PIL.Image"]) == (1, "ok")


def test_a_missing_codec_is_unavailable(reported, lab, monkeypatch):
    result = spoiled_pillow(reported, lab, monkeypatch, "del Image.core.jpeg_decoder")

    assert probes(result.run("spoil", "PIL.Image"))["PIL.Image.open:jpeg"] == "unavailable"
    assert result.status == 0


def test_the_standard_librarys_zlib_is_probed_after_any_package(check):
    result = check(module("bad", "import zlib; zlib.decompress = lambda data: b'other'"))

    assert probes(result.run("bad")) == {"zlib.round-trip:zlib": "wrong-result"}


def test_a_probe_belongs_to_a_module_and_not_to_a_similar_name(check):
    assert list(probes(check(Package("cv2x", {"cv2x.py": ""})).run("cv2x"))) == [
        "zlib.round-trip:zlib"
    ]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda a: a[::-1],
        lambda a: a[:, ::-1],
        lambda a: a[..., ::-1],
        lambda a: a[:-1],
        np.zeros_like,
    ],
)
def test_the_jpeg_tolerance_still_catches_faults(tmp_path, spoil):
    sample = next(each for each in make_samples(tmp_path) if each.name == "jpeg")
    decoded = np.asarray(Image.open(io.BytesIO(sample.path.read_bytes())))

    assert sample.mismatch(decoded) is None
    assert sample.mismatch(spoil(decoded))
