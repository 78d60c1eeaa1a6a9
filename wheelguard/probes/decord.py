"""decord. It refuses still images, so it gets a video of PNG frames."""

from __future__ import annotations

PACKAGES = ("decord",)


def video(path: str) -> object:
    import decord
    import numpy

    decord.bridge.set_bridge("native")
    reader = decord.VideoReader(path, num_threads=1)
    return numpy.stack([reader.next().asnumpy() for _ in range(len(reader))])


PROBES = {"decord.VideoReader": (video, ("avi",))}
FORK_PROBES = {"decord.fork": (video, ("avi",))}
