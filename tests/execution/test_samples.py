"""The built-in samples, the user's own, and what counts as a correct result."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from wheelguard.errors import WheelguardError
from wheelguard.execution.samples import make_samples, read_samples

PNGS = ["png", "png-palette", "png-alpha", "png-16bit", "png-interlaced"]
JPEGS = ["jpeg", "jpeg-progressive", "jpeg-grey", "jpeg-cmyk"]
STILLS = [*PNGS, *JPEGS, "webp", "tiff"]


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    return {sample.name: sample for sample in make_samples(tmp_path_factory.mktemp("samples"))}


def rgb(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def picture():
    """Gradients, with two saturated blocks whose edges fall inside chroma samples."""
    y, x = np.mgrid[:64, :96]
    pixels = np.dstack([2 * x, 3 * y, 250 - x - y]).astype(np.uint8)
    pixels[9:21, 9:21] = (255, 0, 0)
    pixels[9:21, 21:33] = (0, 0, 255)
    return pixels


def own(image, kind, **options):
    """Save an image or its pixels, and read the file as a sample of the user's."""
    if not isinstance(image, Image.Image):
        image = Image.fromarray(image)
    image.save("a.x", kind, **options)
    return read_samples(["a.x"], Path.cwd())[0]


def test_the_samples_are_what_their_names_say(built_in):
    def header(name):
        depth, colour, _, _, interlace = built_in[name].path.read_bytes()[24:29]
        return depth, colour, interlace

    def jpeg(name):
        with Image.open(built_in[name].path) as image:
            return image.mode, "progressive" in image.info

    assert list(built_in) == [*STILLS, "avi", "zlib"]
    assert list(map(header, PNGS)) == [(8, 2, 0), (8, 3, 0), (8, 6, 0), (16, 2, 0), (8, 2, 1)]
    assert list(map(jpeg, JPEGS)) == [
        ("RGB", False),
        ("RGB", True),
        ("L", False),
        ("CMYK", False),
    ]
    assert built_in["png-16bit"].format == "png"


@pytest.mark.parametrize("name", STILLS)
def test_the_tolerance_passes_a_decoder_and_catches_faults(built_in, name):
    sample = built_in[name]
    good = rgb(sample.path)
    spoiled = [good[::-1], good[:, ::-1], good[:-1], np.zeros_like(good), np.roll(good, 1, axis=0)]
    if name != "jpeg-grey":
        spoiled.append(good[..., ::-1])

    assert sample.compare(good)[0] is None
    assert all(sample.compare(result)[0] for result in spoiled)


def test_the_distance_is_measured(built_in):
    decoded = rgb(built_in["png"].path).copy()
    decoded[:24, :, 0] += 6

    assert built_in["png"].compare(decoded)[1] == (1.0, 6.0)
    assert built_in["png"].compare(decoded[1:])[1] is None
    assert "by 1.0 of 255 on average and by up to 6" in built_in["png"].compare(decoded)[0]


def test_sixteen_bits_must_be_in_the_right_order(built_in):
    deep = rgb(built_in["png-16bit"].path).astype(np.uint16) * 256 + 128

    assert built_in["png-16bit"].compare(deep)[0] is None
    assert built_in["png-16bit"].compare(np.rint(deep / 257).astype(np.uint8))[0] is None
    assert built_in["png-16bit"].compare(deep.byteswap())[0]


def test_alpha_may_be_multiplied_in_but_not_wrong(built_in):
    sample = built_in["png-alpha"]
    with Image.open(sample.path) as image:
        straight = np.array(image)
        multiplied = np.asarray(image.convert("RGBa"))

    assert (sample.compare(straight)[0], sample.compare(multiplied)[0]) == (None, None)
    straight[..., 3] = 255
    assert sample.compare(straight)[0]


def test_a_users_grey_of_sixteen_bits_is_scaled_and_not_clipped():
    deep = np.arange(0, 64000, 1000, dtype=np.uint16).reshape(8, 8)
    sample = own(deep, "PNG")

    assert sample.compare(deep)[0] is None
    assert sample.compare(np.rint(deep / 257).astype(np.uint8))[0] is None
    assert sample.compare(deep.clip(0, 255).astype(np.uint8))[0]


def test_orientation_may_be_applied_only_if_the_file_has_one():
    exif = Image.Exif()
    exif[0x0112] = 6
    sample = own(picture(), "JPEG", exif=exif)
    with Image.open(sample.path) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))

    assert upright.shape == (96, 64, 3)
    assert (sample.compare(upright)[0], sample.compare(rgb(sample.path))[0]) == (None, None)
    assert "shape" in own(picture(), "JPEG").compare(upright)[0]


def test_inks_may_come_back_as_inks_or_as_rgb():
    inks = np.dstack([picture(), np.full((64, 96), 90, np.uint8)])
    sample = own(Image.frombytes("CMYK", (96, 64), inks.tobytes()), "TIFF")

    assert [sample.compare(result)[0] for result in (inks, ~inks, rgb(sample.path))] == [None] * 3
    assert sample.compare(~picture())[0]  # without the black


def test_colour_may_be_upsampled_by_repetition_but_not_be_wrong():
    sample = own(picture(), "JPEG", quality=95, subsampling=2)
    stored = np.array(Image.fromarray(picture()).convert("YCbCr"))
    coarse = stored[..., 1:].reshape(32, 2, 48, 2, 2).mean(axis=(1, 3))
    stored[..., 1:] = coarse.repeat(2, axis=0).repeat(2, axis=1)
    repeated = np.array(Image.frombytes("YCbCr", (96, 64), stored.tobytes()).convert("RGB"))

    assert sample.compare(repeated)[1][1] > 30
    assert sample.compare(repeated)[0] is None
    assert sample.compare(repeated[..., ::-1])[0]
    repeated[48:56, 64:72] = 128  # one lost block
    assert sample.compare(repeated)[0]


def test_the_contents_give_the_format_and_names_stay_distinct(tmp_path):
    files = ["one/é.png", "two/é.png", "photo.png", "png"]
    for file in files:
        Path(file).parent.mkdir(exist_ok=True)
        Image.new("L", (3, 2)).save(file, "JPEG")
    samples = read_samples([*files, "png"], tmp_path)

    assert [sample.name for sample in samples] == ["one/é.png", "two/é.png", "photo.png", "./png"]
    assert {(sample.format, sample.path.suffix) for sample in samples} == {("jpeg", ".jpg")}


def encoded(kind, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(picture()).convert(mode).save(file, kind, **options)
    return file.getvalue()


BAD_FILES = {
    "empty": (b"", "is not an image"),
    "text": (b"just some words", "is not an image"),
    "half a JPEG": (encoded("JPEG")[:-200], "is truncated or damaged"),
    "a PNG with no end": (encoded("PNG")[:-12], "is truncated or damaged"),
    "another format": (encoded("PPM"), "is PPM, but the probes take PNG, JPEG"),
    "floats": (encoded("TIFF", "F"), "32-bit"),
    "frames": (
        encoded("GIF", save_all=True, append_images=[Image.new("P", (96, 64))]),
        "animation",
    ),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_file_that_cannot_serve_gets_a_clear_message(tmp_path, case):
    data, message = BAD_FILES[case]
    Path("bad.jpg").write_bytes(data)

    with pytest.raises(WheelguardError, match=f"the sample bad.jpg .*{message}"):
        read_samples(["bad.jpg"], tmp_path)


@pytest.mark.parametrize(("file", "message"), [("gone.jpg", "No such file"), (".", "not a file")])
def test_a_sample_that_is_no_file_is_wrong_usage(cli, lab, file, message):
    result = cli("check", "zlib", "--python", lab.environment(), "--sample", file)

    assert result.status == 2
    assert message in result.err
