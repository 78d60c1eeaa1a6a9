"""The built-in probes. Those of packages that are not installed here run in `nox -s conflicts`."""

import ast
import sys
from pathlib import Path

import pytest
from PIL import Image

import wheelguard.probes
from tests.support.lab import Package, module
from wheelguard.execution.probe_registry import decoding_module, steps_for
from wheelguard.execution.samples import make_samples, read_samples


def probes(run):
    return {probe["name"]: probe["outcome"] for probe in run["probes"]}


def test_real_pillow_by_its_distribution_name(reported):
    result = reported("check", "Pillow", "--python", sys.executable)

    assert result.status == 0
    outcomes = probes(result.run("PIL.Image"))
    assert outcomes.keys() > {
        "PIL.Image.open:png-16bit",
        "PIL.Image.open:jpeg-cmyk",
        "PIL.Image.open:webp",
        "PIL.Image.save:tiff",
        "PIL.Image.fork:png",
        "zlib.round-trip:zlib",
    }
    assert set(outcomes.values()) == {"ok"}


def spoiled_pillow(reported, lab, monkeypatch, source):
    folder = lab.file("spoil.py", "from PIL import Image\n" + source).parent
    monkeypatch.setenv("PYTHONPATH", str(folder))
    options = ["--orders=given", "--no-diagnose", "--python", sys.executable]
    return reported("check", "spoil", "PIL.Image", *options)


def test_one_wrong_byte_fails_png_and_not_jpeg(reported, lab, monkeypatch):
    source = (
        "real = Image.Image.tobytes\n"
        "Image.Image.tobytes = lambda self: bytes([real(self)[0] ^ 1]) + real(self)[1:]"
    )
    result = spoiled_pillow(reported, lab, monkeypatch, source)

    outcomes = probes(result.run("spoil", "PIL.Image"))
    assert outcomes["PIL.Image.open:png"] == "wrong-result"
    assert outcomes["PIL.Image.open:jpeg"] == "ok"
    assert (result.status, result.outcomes["PIL.Image"]) == (1, "ok")


def test_a_missing_codec_is_unavailable(reported, lab, monkeypatch):
    result = spoiled_pillow(reported, lab, monkeypatch, "del Image.core.jpeg_decoder")

    assert probes(result.run("spoil", "PIL.Image"))["PIL.Image.open:jpeg"] == "unavailable"
    assert result.status == 0


def test_the_standard_librarys_zlib_is_probed_after_any_package(check):
    result = check(module("bad", "import zlib; zlib.decompress = lambda data: b'other'"))

    assert probes(result.run("bad")) == {"zlib.round-trip:zlib": "wrong-result"}


def test_a_probe_belongs_to_a_module_and_not_to_a_similar_name(check):
    result = check(Package("cv2x", {"cv2x.py": ""}))

    assert list(probes(result.run("cv2x"))) == ["zlib.round-trip:zlib"]


def test_a_decoder_that_breaks_only_in_a_fork(reported, lab, monkeypatch):
    source = "import os\nos.register_at_fork(after_in_child=lambda: setattr(Image, 'open', None))"
    result = spoiled_pillow(reported, lab, monkeypatch, source)

    outcomes = probes(result.run("spoil", "PIL.Image"))
    failures = {name: outcome for name, outcome in outcomes.items() if outcome != "ok"}
    assert failures == {"PIL.Image.fork:png": "error"}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return make_samples(tmp_path_factory.mktemp("samples"))


@pytest.mark.parametrize(
    ("target", "files"),
    [
        ("nvidia.cublas", set()),
        ("nvidia", set()),
        ("nvidia.dali.fn", {"dali"}),
        ("PIL.ImageFont", {"pillow"}),
        ("fitz", {"pymupdf"}),
        ("torch", {"torch_blas", "torch_cuda"}),
        ("torchvision.io", {"torchvision", "torch_cuda"}),
        ("torchcodec", {"torchcodec", "torch_cuda"}),
        ("torchaudio", set()),
    ],
)
def test_a_target_gets_the_probes_of_its_package(samples, target, files):
    assert {Path(step.file).stem for step in steps_for([target], samples) if step.target} == files


def test_only_some_packages_need_a_submodule():
    names = ["PIL", "PIL.ImageFont", "cv2", "nvidia", "nvidia.cublas"]

    assert list(map(decoding_module, names)) == ["PIL.Image", None, "cv2", "nvidia.dali", None]


def test_forks_come_before_cuda_and_leave_out_tensorflow_and_dali(samples):
    steps = steps_for(["nvidia.dali", "torchvision", "torch", "tensorflow", "cv2"], samples)

    names = list(dict.fromkeys(step.name.partition(":")[0] for step in steps))
    assert [step.name for step in steps if step.forks] == ["torchvision.fork:png", "cv2.fork:png"]
    assert names[-5:] == [
        "cv2.fork",
        "torch.matmul",
        "torch.cuda",
        "nvidia.dali.mixed",
        "torchvision.decode_jpeg.cuda",
    ]
    assert len({step.name for step in steps}) == len(steps)


def test_a_users_sample_goes_to_the_decoders_of_its_format_and_to_no_encoder(tmp_path):
    Image.new("RGB", (4, 4)).save("mine.dat", "TIFF")
    steps = steps_for(["cv2", "torchvision", "av"], read_samples(["mine.dat"], tmp_path))

    assert [step.name for step in steps if step.sample] == [
        "cv2.imdecode:mine.dat",
        "av.open:mine.dat",
    ]


def test_probe_files_are_python_37_and_import_nothing_until_called():
    for file in Path(wheelguard.probes.__file__).parent.glob("*.py"):
        body = ast.parse(file.read_text(), feature_version=(3, 7)).body
        imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
        assert [getattr(node, "module", "") for node in imports] in ([], ["__future__"]), file


@pytest.mark.parametrize(
    ("extension", "outcome"),
    [
        ({}, "unavailable"),
        ({"imagecodecs/_png.py": "raise ImportError('undefined symbol')"}, "error"),
    ],
)
def test_a_codec_that_does_not_load_differs_from_one_that_is_not_built(check, extension, outcome):
    stub = "def png_decode(data): raise ImportError('could not import name png_decode')"
    result = check(Package("imagecodecs", {"imagecodecs/__init__.py": stub, **extension}))

    outcomes = probes(result.run("imagecodecs"))
    assert outcomes["imagecodecs.decode:png"] == outcome
    assert outcomes["imagecodecs.decode:webp"] == "unavailable"


def fake_lz4(compress="lambda data: data"):
    source = f"import sys\ncompress = {compress}\ndecompress = lambda data: data"
    return Package("lz4", {"lz4/__init__.py": "", "lz4/frame.py": source})


def test_the_probes_of_what_a_target_imports_run(lab, reported):
    source = "import lz4, sqlite3, ssl, xml.etree.ElementTree"
    packages = Package("mine", {"mine.py": source}), Package("idle", {"idle.py": ""}), fake_lz4()
    result = reported("check", lab.environment(*packages), "mine", "idle")
    names = [
        "lz4.round-trip",
        "sqlite3.query",
        "ssl.handshake",
        "xml.parse",
        "zlib.round-trip:zlib",
    ]
    assert probes(result.run("mine")) == dict.fromkeys(names, "ok")
    assert list(probes(result.run("idle"))) == ["zlib.round-trip:zlib"]
    assert "idle was only imported" in result["coverage"]


@pytest.mark.parametrize(
    ("fault", "outcome"), [("data[1:]", "wrong-result"), ("data + 1", "error")]
)
def test_a_dependencys_probe_fails_only_after_another_package(lab, reported, fault, outcome):
    library = fake_lz4(f"lambda data: {fault} if 'rude' in sys.modules else data")
    packages = Package("mine", {"mine.py": "import lz4"}), Package("rude", {"rude.py": ""}), library
    result = reported("check", lab.environment(*packages), "mine", "rude", "--no-diagnose")
    assert (result.outcomes["mine"], result.outcomes["rude mine"]) == ("ok", outcome)
    assert result.run("rude", "mine")["step"] == "lz4.round-trip"


def test_a_release_that_lacks_what_a_probe_calls_is_no_failure(check):
    result = check(fake_lz4("None"), Package("other", {"other.py": ""}))
    assert probes(result.run("lz4"))["lz4.round-trip"] == "unavailable"
    assert not result.errors
    assert "lz4 and other were only imported" in result["coverage"]
