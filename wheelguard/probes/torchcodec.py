"""TorchCodec: video through the host's FFmpeg, and from 0.16 on images through its own codecs."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = ("torchcodec",)


def _pixels(tensor: Any) -> object:
    """Return the pixels with the channels last, without NumPy, which may not be installed."""
    import ctypes

    packed = tensor.movedim(-3, -1).contiguous()
    data = ctypes.string_at(packed.data_ptr(), packed.numel())
    return memoryview(data).cast("B", tuple(packed.shape))


def _has_no_ffmpeg() -> bool:
    """Tell whether no FFmpeg is loaded, and the host has none to load."""
    import ctypes.util

    try:
        with open("/proc/self/maps", "rb") as maps:
            is_loaded = b"libavcodec" in maps.read()
    except OSError:  # only Linux has this file
        is_loaded = False
    return not is_loaded and not ctypes.util.find_library("avcodec")


def video(path: str) -> object:
    import torch
    from torchcodec import decoders

    try:
        if hasattr(decoders, "VideoDecoder"):
            reader = decoders.VideoDecoder(path)
        else:  # the name in the first releases
            reader = decoders.SimpleVideoDecoder(path)
    except Exception as error:
        # Releases that decode images can be imported without FFmpeg.
        if "Could not load libtorchcodec" in str(error) and _has_no_ffmpeg():
            return "FFmpeg's shared libraries are not installed"
        raise
    return _pixels(torch.stack([reader[number] for number in range(len(reader))]))


def image(path: str, encode: bool = False) -> object:
    import torchcodec.decoders

    codec = path.rpartition(".")[2].replace("jpg", "jpeg")
    read = getattr(torchcodec.decoders, f"decode_{codec}", None)
    if read is None:
        return f"this release has no decode_{codec}"
    encoder_name = f"{codec.title()}Encoder"
    encoders = getattr(torchcodec, "encoders", None)
    encoder = getattr(encoders, encoder_name, None)
    if encode and encoder is None:
        return f"this release has no {encoder_name}"
    try:
        decoded = read(path)
        if encode and encoder:
            options = {"quality": 100} if codec == "jpeg" else {}
            decoded = read(encoder(decoded).to_tensor(**options))
    except RuntimeError as error:
        if "not compiled with" in str(error):
            return f"this build has no {codec} codec"
        raise
    return _pixels(decoded)


def round_trip(path: str) -> object:
    return image(path, encode=True)


PROBES = {
    "torchcodec.VideoDecoder": (video, ("avi",)),
    "torchcodec.decode": (image, ("png", "jpeg", "webp", "gif", "avif")),
}
PLAIN_PROBES = {"torchcodec.encode": (round_trip, ("png", "jpeg"))}
FORK_PROBES = {"torchcodec.fork": (video, ("avi",))}
