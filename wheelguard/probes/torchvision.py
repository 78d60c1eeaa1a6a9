"""torchvision's own codecs, which it has had since 0.9."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = ("torchvision",)

#: What releases say of a format or a variant that they do not take.
_REFUSALS = {
    "not compiled with": "this build has no codec for the format",
    "-bit PNG images are supported": "this release takes no PNG of 16 bits",
    "Unsupported color conversion request": "this release cannot convert the file's colours",
}

# Where a PNG file has three fields of its first chunk, and how long the file is up to there.
_PNG_BIT_DEPTH = 24
_PNG_COLOUR_TYPE = 25
_PNG_INTERLACE_METHOD = 28
_PNG_HEADER_SIZE = 29
#: The colour type of a PNG that has a palette.
_PNG_PALETTE = 3

#: The number of ``NVJPEG_STATUS_JPEG_NOT_SUPPORTED``.
_NVJPEG_NOT_SUPPORTED = 4


def _codec(path: str) -> str:
    return path.rpartition(".")[2].replace("jpg", "jpeg")


def _why_unavailable(function: str) -> str:
    import torchvision

    if hasattr(torchvision, "io") and hasattr(torchvision.io, function):
        return ""
    return f"this release has no {function}"


def _misreads(path: str) -> bool:
    """Tell whether this early release returns wrong pixels for the PNG, or overruns a buffer."""
    import torchvision

    with open(path, "rb") as file:
        header = file.read(_PNG_HEADER_SIZE)
    version: str = getattr(torchvision, "__version__", "")
    if header[_PNG_COLOUR_TYPE] == _PNG_PALETTE and version.startswith(("0.9.", "0.10.")):
        return True
    is_interlaced = header[_PNG_INTERLACE_METHOD] == 1
    if header[_PNG_BIT_DEPTH] != 8 or is_interlaced:
        return version.startswith(("0.9.", "0.10.", "0.11."))
    return False


def _pixels(image: Any) -> object:
    """Return the pixels with the channels last. Of an animation, return the first frame."""
    if len(image.shape) == 4:
        image = image[0]
    return image.cpu().permute(1, 2, 0).numpy()


def decode(path: str, encode: bool = False) -> object:
    import torchvision

    codec = _codec(path)
    reason = _why_unavailable(f"decode_{codec}")
    if encode and not reason:
        reason = _why_unavailable(f"encode_{codec}")
    if reason:
        return reason
    if codec == "png" and _misreads(path):
        return "this release cannot decode this kind of PNG"
    io = torchvision.io
    read = getattr(io, f"decode_{codec}")
    try:
        data = io.read_file(path)
        if codec == "png" and hasattr(io, "ImageReadMode"):
            # Without a mode, a PNG with a palette comes back as indices.
            image = read(data, io.ImageReadMode.RGB)
        else:
            image = read(data)
        if encode:
            write = getattr(io, f"encode_{codec}")
            options = {"quality": 100} if codec == "jpeg" else {}
            image = read(write(image.contiguous(), **options))
    except RuntimeError as error:
        for text, refusal in _REFUSALS.items():
            if text in str(error):
                return refusal
        raise
    return _pixels(image)


def round_trip(path: str) -> object:
    return decode(path, encode=True)


def on_gpu(path: str) -> object:
    """Decode with nvJPEG. This is tried even with no GPU, to detect a build without nvJPEG."""
    import torch
    import torchvision

    reason = _why_unavailable("decode_jpeg")
    if reason:
        return reason
    io = torchvision.io
    rgb = {"mode": io.ImageReadMode.RGB} if hasattr(io, "ImageReadMode") else {}
    try:
        image = io.decode_jpeg(io.read_file(path), device="cuda", **rgb)
    except Exception as error:
        text = str(error)
        if "not compiled with nvjpeg" in text.lower() or "keyword argument 'device'" in text:
            return "built without nvJPEG"
        if not torch.cuda.is_available():
            return "no GPU here"
        if _is_unsupported_by_nvjpeg(text, path):
            return "nvJPEG does not take this kind of JPEG"
        raise
    return _pixels(image)


def _is_unsupported_by_nvjpeg(message: str, path: str) -> bool:
    """Tell whether nvJPEG does not support the file. The message has a status name or number."""
    import torchvision

    if any(text in message for text in ("JPEG_NOT_SUPPORTED", "chroma subsampling")):
        return True
    on_cpu = torchvision.io.decode_jpeg(torchvision.io.read_file(path))
    if on_cpu.shape[0] == 4:  # four channels mean CMYK
        return True
    first_line = message.partition("\n")[0]
    return first_line.endswith(f": {_NVJPEG_NOT_SUPPORTED}")


PROBES = {"torchvision.decode": (decode, ("png", "jpeg", "webp", "gif"))}
PLAIN_PROBES = {"torchvision.encode": (round_trip, ("png", "jpeg"))}
FORK_PROBES = {"torchvision.fork": (decode, ("png",))}
GPU_PROBES = {"torchvision.decode_jpeg.cuda": (on_gpu, ("jpeg",))}
SNIPPETS = {
    "torchvision.decode": (
        "import torch, torchvision",
        "torchvision.io.decode_image(torch.tensor(list(data), dtype=torch.uint8))",
    )
}
