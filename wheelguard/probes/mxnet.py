"""MXNet, whose decoders come from an OpenCV that a build may lack."""

from __future__ import annotations

PACKAGES = ("mxnet",)


def _why_unavailable() -> str:
    """Return why this build has no decoders, or an empty string."""
    import mxnet

    if not hasattr(mxnet, "runtime"):  # an old release cannot tell
        return ""
    features = mxnet.runtime.Features()
    if features and not features.is_enabled("OPENCV"):
        return "this build has no OpenCV"
    return ""


def imdecode(path: str) -> object:
    import mxnet

    reason = _why_unavailable()
    if reason:
        return reason
    with open(path, "rb") as file:
        return mxnet.image.imdecode(file.read()).asnumpy()


def imread(path: str) -> object:
    import mxnet

    reason = _why_unavailable()
    if reason:
        return reason
    return mxnet.image.imread(path).asnumpy()


def data_loader(path: str) -> object:
    """Read the files in a forked worker, as a training job does."""
    import os
    import shutil
    import tempfile

    from mxnet import gluon

    reason = _why_unavailable()
    if reason:
        return reason
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as root:
        os.mkdir(os.path.join(root, "label"))
        for name in ("first.png", "second.png"):
            shutil.copy(path, os.path.join(root, "label", name))
        images = gluon.data.vision.ImageFolderDataset(root)
        batches = list(gluon.data.DataLoader(images, batch_size=2, num_workers=1))
        pixels, _labels = batches[0]
        return pixels[-1].asnumpy()


PROBES = {"mxnet.imdecode": (imdecode, ("png", "jpeg"))}
PLAIN_PROBES = {
    "mxnet.imread": (imread, ("png", "jpeg")),
    "mxnet.DataLoader": (data_loader, ("png",)),
}
SNIPPETS = {"mxnet.imdecode": ("import mxnet", "mxnet.image.imdecode(data).asnumpy()")}
