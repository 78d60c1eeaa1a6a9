"""GPU probes and noisy decoders, with stand-ins that decode with Pillow and say the real words."""

import io
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import PIL
import pytest
from PIL import Image

from tests.support.lab import Package, site_packages
from wheelguard.execution.probe_registry import steps_for
from wheelguard.execution.records import StepResult
from wheelguard.execution.samples import make_samples, read_samples
from wheelguard.probes import dali, torch_cuda, torchvision
from wheelguard.rules import noisy_fallback

NVJPEG_2 = (
    '[/opt/dali/dali/operators/decoder/nvjpeg/nvjpeg_decoder_decoupled_api.h:859] NVJPEG error "2"'
    " : NVJPEG_STATUS_INVALID_PARAMETER"
)
NO_DRIVER = "Found no NVIDIA driver on your system."

DALI = """
import os, sys
from types import SimpleNamespace as Space
import numpy
from PIL import Image

types = Space(RGB="RGB")
fn = Space(
    readers=Space(file=lambda files: (files[0], 0)),
    decoders=Space(image=lambda path, device, output_type: (path, device)),
)

class Pipeline:
    def __init__(self, **options): pass
    def __enter__(self): pass
    def __exit__(self, *error): pass
    def build(self): pass
    def set_outputs(self, output): self.path, self.device = output
    def run(self):
        pixels = numpy.asarray(Image.open(self.path).convert("RGB"))
        if self.device == "mixed":
            ON_GPU
        batch = Space(at=lambda number: pixels)
        return [batch if self.device == "cpu" else Space(as_cpu=lambda: batch)]

sys.modules["nvidia.dali.pipeline"] = sys.modules[__name__]
"""


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return {sample.name: sample for sample in make_samples(tmp_path_factory.mktemp("samples"))}


@pytest.fixture
def check_dali(lab, reported):
    def run(on_gpu, *options):
        files = {"nvidia/dali/__init__.py": DALI.replace("ON_GPU", on_gpu)}
        environment = lab.environment(Package("nvidia-dali", files))
        for folder in (Path(np.__file__).parent, Path(PIL.__file__).parent):
            (site_packages(environment) / folder.name).symlink_to(folder)
        return reported("check", "nvidia.dali", "--python", environment, "--no-diagnose", *options)

    return run


def outcomes(result, prefix):
    probes = result.run("nvidia.dali")["probes"]
    return {probe["outcome"] for probe in probes if probe["name"].startswith(prefix)}


def test_dalis_error_with_right_pixels_is_a_note(check_dali):
    Image.new("RGB", (20, 10), "teal").save("mine.jpg")
    on_gpu = f"pixels = pixels | 1; len(pixels) == 10 and print({NVJPEG_2!r}, file=sys.stderr)"
    result = check_dali(on_gpu, "--sample", "mine.jpg")

    (note,) = result.findings(rule="noisy-fallback")
    assert (result.status, note["severity"], outcomes(result, "nvidia")) == (0, "note", {"ok"})
    assert note["message"].startswith("nvidia-dali prints a warning about mine.jpg, but decodes")
    assert 'printed: NVJPEG error "2" : NVJPEG_STATUS_INVALID_PARAMETER.' in note["message"]
    assert "by 1 at most" in note["message"]
    assert "on the CPU" in note["message"]
    assert [fix["audience"] for fix in note["fixes"]] == ["user", "publisher"]


def test_the_same_error_with_wrong_pixels_is_an_error(check_dali):
    result = check_dali(f"print({NVJPEG_2!r}); pixels = pixels // 2")

    assert outcomes(result, "nvidia.dali.mixed") == {"wrong-result"}
    assert outcomes(result, "nvidia.dali.cpu") == {"ok"}
    assert (result.status, result.findings(rule="noisy-fallback")) == (1, [])


def install(monkeypatch, name, **attributes):
    module = ModuleType(name)
    vars(module).update(attributes)
    monkeypatch.setitem(sys.modules, name, module)
    return module


def attempt(probe, *arguments):
    try:
        return probe(*arguments)
    except RuntimeError as error:
        return f"raises {error}"


@pytest.mark.parametrize(
    ("message", "answer"),
    [
        (
            "You are trying to create a GPU DALI pipeline while CUDA is not available.",
            "no GPU here",
        ),
        ("Failed to load libcuda.so. Check your library paths", "no GPU here"),
        ("CUDA runtime API error cudaErrorNoDevice (100)", "no GPU here"),
        ("dlopen libnvjpeg.so failed!. Please install CUDA toolkit", "installed without nvJPEG"),
        ('NVJPEG error "6" : NVJPEG_STATUS_EXECUTION_FAILED', None),
    ],
)
def test_dali_on_the_gpu(monkeypatch, samples, message, answer):
    stand_in = install(monkeypatch, "nvidia.dali")
    install(monkeypatch, "nvidia", dali=stand_in)
    install(monkeypatch, "nvidia.dali.pipeline")
    exec(DALI.replace("ON_GPU", f"raise RuntimeError({message!r})"), vars(stand_in))

    assert attempt(dali.on_gpu, str(samples["jpeg"].path)) == (answer or f"raises {message}")


class Tensor:
    def __init__(self, array):
        self.array = array
        self.shape = array.shape

    def cpu(self):
        return self

    def permute(self, *axes):
        return Tensor(self.array.transpose(axes))

    def numpy(self):
        return self.array


def install_torch(monkeypatch, has_gpu, message=None, values=(0, 1, 2, 3)):
    def use(device):
        if device == "cuda" and message:
            raise RuntimeError(message)

    def arange(_count, device):
        use(device)
        return np.array(values)

    def decode_jpeg(data, device="cpu"):
        use(device)
        return Tensor(np.atleast_3d(Image.open(io.BytesIO(data))).transpose(2, 0, 1))

    def read_file(path):
        return Path(path).read_bytes()

    cuda = SimpleNamespace(is_available=lambda: has_gpu)
    codecs = SimpleNamespace(decode_jpeg=decode_jpeg, read_file=read_file)
    install(monkeypatch, "torch", cuda=cuda, arange=arange)
    install(monkeypatch, "torchvision", io=codecs)


@pytest.mark.parametrize(
    ("has_gpu", "sample", "message", "answer"),
    [
        (False, "jpeg", NO_DRIVER, "no GPU here"),
        (False, "jpeg", "decode_jpeg_cuda: torchvision not compiled with nvJPEG support", "built"),
        (True, "jpeg", "decode_jpegs_cuda: torchvision not compiled with nvJPEG support", "built"),
        (True, "jpeg-cmyk", "Failed to decode batch: 2", "nvJPEG does not take"),
        (True, "jpeg-progressive", "nvjpegDecode failed: 4", "nvJPEG does not take"),
        (True, "jpeg", "nvjpegDecode failed: 6", "raises nvjpegDecode failed: 6"),
    ],
)
def test_torchvision_on_the_gpu(monkeypatch, samples, has_gpu, sample, message, answer):
    install_torch(monkeypatch, has_gpu, message)

    assert attempt(torchvision.on_gpu, str(samples[sample].path)).startswith(answer)


def test_torchvision_on_a_gpu_that_works(monkeypatch, samples):
    install_torch(monkeypatch, has_gpu=True)

    assert samples["jpeg"].compare(torchvision.on_gpu(str(samples["jpeg"].path)))[0] is None


@pytest.mark.parametrize(
    ("stand_in", "answer"),
    [
        ({"has_gpu": False}, "no GPU here"),
        ({"has_gpu": True}, b""),
        (
            {"has_gpu": True, "message": "random_device could not be read"},
            "raises random_device could not be read",
        ),
        (
            {"has_gpu": True, "values": [0] * 4},
            "raises the GPU computed [0, 0, 0, 0], not [0, 3, 6, 9]",
        ),
    ],
)
def test_starting_cuda(monkeypatch, stand_in, answer):
    install_torch(monkeypatch, **stand_in)

    assert attempt(torch_cuda.start, None) == answer


def test_a_crash_as_cuda_starts_names_the_probe(check):
    source = "import os, types\ncuda = types.SimpleNamespace(is_available=os.abort)"
    result = check(Package("torch", {"torch/__init__.py": source}), options=["--no-diagnose"])

    last = result.run("torch")["probes"][-1]
    assert (result.status, last["name"], last["outcome"]) == (1, "torch.cuda", "crash")


def notes(samples, outputs):
    """Return the notes for a run of OpenCV's probes, in which those on some samples print."""
    results = tuple(
        StepResult(step, output=outputs.get(step.sample.name, ""), distance=(0, 0), seconds=0.002)
        for step in steps_for(["cv2"], list(samples))
    )
    dists = {"cv2": SimpleNamespace(name="opencv")}
    return list(noisy_fallback.find(results, dists))


@pytest.mark.parametrize(
    "output",
    [
        "/a/io/image.py:33: DeprecationWarning: The image decoding and encoding capabilities of "
        "TorchVision are deprecated\n  warnings.warn(_MESSAGE, stacklevel=2)  # image\n",
        "E cuda_platform.cc:51] failed call to cuInit: INTERNAL: CUDA error: UNKNOWN ERROR (303)",
        "WARNING: All log messages before absl::InitializeLog() is called are written to STDERR",
        "dlopen libcuda.so failed. Please install GPU driver.",
        "[WARNING] [nvimgcodec] no GPU found, falling back to the CPU",
        "[swscaler] deprecated pixel format used, make sure you did set range correctly",
        "libpng warning: Interlace handling should be turned on when using png_read_image",
    ],
)
def test_banners_deprecations_and_missing_gpus_are_no_fallback(samples, output):
    assert notes([samples["png"]], {"png": output}) == []


def test_one_note_for_a_sample_however_many_probes_complain(samples):
    (note,) = notes(samples.values(), {"png": "\x1b[0;31mlibpng warning: iCCP: known incorrect\n"})

    assert note.subjects == ("opencv", "png")
    assert note.explanation.startswith("cv2.imdecode printed: libpng warning: iCCP: known incorr")
    assert "about metadata" in note.explanation
    assert "took 2.0 ms" in note.explanation


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("Corrupt JPEG data: 3 extraneous bytes before marker 0xda", "No other decoder takes over"),
        ("Corrupt JPEG data: premature end of data segment", "image data is damaged"),
        ("ERROR: status 7", "identical to Pillow's decoding"),
    ],
)
def test_the_note_says_what_is_known_of_the_message(samples, tmp_path, message, words):
    Image.new("RGB", (8, 8)).save("mine.jpg")
    (note,) = notes(
        [*samples.values(), *read_samples(["mine.jpg"], tmp_path)], {"mine.jpg": message}
    )

    assert message in note.explanation
    assert words in note.explanation
