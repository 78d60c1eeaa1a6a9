"""TensorFlow 1 and 2, on the CPU. Its runtime does not survive a fork, so no probe forks."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = ("tensorflow",)


def _decoded(data: Any, suffix: str) -> Any:
    import tensorflow as tf

    if suffix == "jpg":  # the default is the fast transform, which strays further than others do
        return tf.image.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE")
    if suffix == "png":
        return tf.image.decode_png(data, channels=3)
    return getattr(tf.io, f"decode_{suffix}")(data)


def _encoded(image: Any, suffix: str) -> Any:
    import tensorflow as tf

    if suffix == "jpg":
        return tf.image.encode_jpeg(image, quality=100, chroma_downsampling=False)
    return tf.image.encode_png(image)


def _graph(data: bytes, suffix: str, *, encode: bool) -> Any:
    import tensorflow as tf

    with tf.device("/cpu:0"):
        image = _decoded(data, suffix)
        if encode:
            image = _decoded(_encoded(image, suffix), suffix)
        return image


def _has_decoder(suffix: str) -> bool:
    import tensorflow as tf

    if suffix in ("png", "jpg"):  # every release has these
        return True
    return hasattr(tf, "io") and hasattr(tf.io, f"decode_{suffix}")


def decode(path: str, encode: bool = False) -> object:
    import tensorflow as tf

    suffix = path.rpartition(".")[2]
    if not _has_decoder(suffix):
        return f"this release has no decode_{suffix}"
    with open(path, "rb") as file:
        data = file.read()
    if hasattr(tf, "executing_eagerly") and tf.executing_eagerly():
        return _graph(data, suffix, encode=encode).numpy()

    # This is TensorFlow 1, or TensorFlow 2 after a package has turned eager execution off.
    tf1 = tf if hasattr(tf, "Session") else tf.compat.v1
    without_gpus = tf1.ConfigProto(device_count={"GPU": 0})
    with tf.Graph().as_default(), tf1.Session(config=without_gpus) as session:
        return session.run(_graph(data, suffix, encode=encode))


def round_trip(path: str) -> object:
    return decode(path, encode=True)


PROBES = {"tensorflow.decode": (decode, ("png", "jpeg", "webp", "gif"))}
PLAIN_PROBES = {"tensorflow.encode": (round_trip, ("png", "jpeg"))}
SNIPPETS = {"tensorflow.decode": ("import tensorflow", "tensorflow.io.decode_image(data)")}
