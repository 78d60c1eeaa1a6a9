"""NVIDIA DALI. A pipeline's threads and CUDA do not survive a fork, so no probe forks."""

from __future__ import annotations

PACKAGES = ("nvidia.dali",)

#: What DALI and CUDA say on a machine with no driver or no device.
_NO_GPU = (
    "CUDA is not available",
    "Failed to load libcuda.so",
    "dlopen libcuda.so failed",
    "dlopen libnvidia-ml.so failed",
    "CUDA driver version is insufficient",
    "no CUDA-capable device",
    "cudaErrorInsufficientDriver",
    "cudaErrorNoDevice",
    "cudaErrorStubLibrary",
    "CUDA_ERROR_NO_DEVICE",
)
_NO_NVJPEG = "dlopen libnvjpeg.so failed"


def decode(path: str, device: str = "cpu") -> object:
    from nvidia.dali import fn, types
    from nvidia.dali.pipeline import Pipeline

    pipeline = Pipeline(
        batch_size=1,
        num_threads=1,
        device_id=None if device == "cpu" else 0,
        prefetch_queue_depth=1,
    )
    with pipeline:
        encoded, _label = fn.readers.file(files=[path])
        pipeline.set_outputs(fn.decoders.image(encoded, device=device, output_type=types.RGB))
    pipeline.build()
    batch = pipeline.run()[0]
    if device != "cpu":
        batch = batch.as_cpu()
    return batch.at(0).copy()  # without the copy, the array is a view of the pipeline's memory


def on_gpu(path: str) -> object:
    try:
        return decode(path, device="mixed")
    except Exception as error:
        if any(text in str(error) for text in _NO_GPU):
            return "no GPU here"
        if _NO_NVJPEG in str(error):
            return "installed without nvJPEG"
        raise


PROBES = {"nvidia.dali.cpu": (decode, ("png", "jpeg", "webp", "tiff", "bmp", "jpeg2000"))}
GPU_PROBES = {"nvidia.dali.mixed": (on_gpu, ("jpeg",))}
