"""SoundFile's libsndfile."""

from __future__ import annotations

PACKAGES = ("soundfile",)


def round_trip() -> tuple[object, object]:
    import io

    import numpy
    import soundfile

    file_format = "FLAC" if "FLAC" in soundfile.available_formats() else "WAV"
    file = io.BytesIO()
    soundfile.write(file, numpy.arange(500, dtype="int16"), samplerate=8000, format=file_format)
    samples, _rate = soundfile.read(io.BytesIO(file.getvalue()), dtype="int16")
    return samples.tolist(), list(range(500))


CALL_PROBES = {"soundfile.round-trip": round_trip}
