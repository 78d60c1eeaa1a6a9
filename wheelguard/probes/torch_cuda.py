"""Start CUDA in torch: that loads the driver, whose symbols other packages can have disturbed."""

from __future__ import annotations

PACKAGES = ("torch", "torchvision", "torchcodec")

#: What torch says when a GPU is there, but this build has no code for it.
_TOO_NEW_OR_OLD = "no kernel image is available"


def start(_path: None) -> object:
    import torch

    if not torch.cuda.is_available():
        return "no GPU here"
    try:
        values = (torch.arange(4, device="cuda") * 3).tolist()
    except RuntimeError as error:
        if _TOO_NEW_OR_OLD in str(error):
            return "this build has no kernels for the GPU here"
        raise
    if values != [0, 3, 6, 9]:
        raise RuntimeError(f"the GPU computed {values}, not [0, 3, 6, 9]")
    return b""


GPU_START = {"torch.cuda": (start, ())}
