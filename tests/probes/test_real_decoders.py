"""The probes against real decoders, where those are installed: `nox -s coverage` installs them."""

import importlib.util

import pytest

from wheelguard.execution.probe_snippets import snippet


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "probe"),
    [
        ("cv2", "cv2.imdecode"),
        ("av", "av.open"),
        ("pygame", "pygame.image.load"),
        ("pymupdf", "pymupdf.Pixmap"),
        ("imagecodecs", "imagecodecs.decode"),
    ],
)
def test_a_sound_decoder_passes_its_probes_and_its_snippet(lab, reported, name, probe):
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"{name} is not installed")
    result = reported("check", name, "--probe", lab.file("snippet.py", snippet(f"{probe}:png")))
    outcomes = {step["name"]: step["outcome"] for step in result["runs"][0]["probes"]}
    assert (result.status, outcomes["snippet.py"], outcomes[f"{probe}:jpeg"]) == (0, "ok", "ok")
