"""A new project follows the steps of docs/publishers.md."""

import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.manual import ROOT, blocks

PAGE = ROOT / "docs/publishers.md"
CODEC = """
const char *acme_version(void) { return "acmecodec version RELEASE"; }
int acme_encode(int x) { return x + 1; }
"""
USER = "int acme_encode(int); int mine_encode(int x) { return acme_encode(x); }"


def build(lab, folder, version, codec_version):
    """Leave only this wheel in a folder. The file's name does not show the codec's version."""
    codec = lab.compile("libacmecodec-0123abcd.so.1", CODEC.replace("RELEASE", codec_version))
    package = lab.native("mine", USER, codec)
    package.version = version
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir()
    shutil.move(lab.wheel(package), folder)


def test_the_page_fits_on_two_screens():
    assert len(PAGE.read_text().splitlines()) <= 90


@pytest.mark.slow
def test_the_steps_lead_to_a_gate(lab, cli):
    build(lab, "wheelhouse", "1.0", "2.3.0")
    statuses = []
    for language, text in blocks(PAGE):
        lines = text.splitlines()
        if language == "toml":
            Path(lines[0].removeprefix("# ")).write_text(text)
            continue
        for line in lines:
            if line.startswith("$ pip download"):
                # The last release had an older codec, and the project has taken a newer one since.
                build(lab, "previous", "0.9", "2.2.0")
                build(lab, "wheelhouse", "1.0", "2.4.1")
            elif line.startswith(("$ wheelguard", "wheelguard")):
                words = shlex.split(line.removeprefix("$ "))[1:]
                if "--with-popular" in words:  # that needs the network
                    words.remove("--with-popular")
                result = cli(*words)
                statuses.append(result.status)
                if "--baseline" in words:
                    assert "2.2.0" in result.out
                    assert "2.4.1" in result.out
            else:
                assert line in result.out

    assert statuses == [0, 0, 1, 0, 0, 0]
