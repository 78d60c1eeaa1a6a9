"""Which decoders a build has: present, absent only on evidence, else unknown."""

import json

import pytest

from wheelguard.inventory.capabilities import Capability, capabilities, known
from wheelguard.inventory.detect import read_binary
from wheelguard.inventory.signature import signatures

DENIAL = "decode_jpeg_cuda: not compiled with nvJPEG support"


@pytest.fixture
def build(lab):
    def build(*texts, name="image.so", calls=(), source="", needs=(), tail=b""):
        source += f'const char *texts[] = {{"", {", ".join(map(json.dumps, texts))}}};\n'
        source += "".join(f"void {s}(void); void call_{s}(void) {{ {s}(); }}\n" for s in calls)
        linked = [lab.compile(library, "") for library in needs]
        data = lab.compile(name, source, *linked, "-s").read_bytes() + tail
        return read_binary(data, name, f"pkg/{name}")

    return build


def test_a_needed_library(build):
    file = build(needs=["libnvjpeg.9b083ad7.so.11"])

    assert capabilities([file])["nvjpeg"] == Capability(
        "present", "pkg/image.so needs libnvjpeg.9b083ad7.so.11"
    )


def test_a_hidden_copy_of_a_fork(build):
    file = build(
        "Bogus message code %d",
        "Improper call to JPEG library in state %d",
        "libjpeg-turbo version 3.1.2 (build 1)",
    )

    assert capabilities([file])["jpeg"] == Capability(
        "present", "pkg/image.so contains libjpeg-turbo 3.1.2"
    )


def test_a_reference(build):
    assert capabilities([build(calls=["nvjpegCreateSimple"])])["nvjpeg"] == Capability(
        "present", "pkg/image.so has the symbol nvjpegCreateSimple"
    )


def test_a_decoder_that_is_not_the_usual_library(build):
    assert capabilities([build("bad png sig", "first not IHDR")])["png"] == Capability(
        "present", "pkg/image.so contains the PNG decoder of stb_image"
    )


def test_a_build_that_says_what_it_lacks(build):
    found = capabilities([build(DENIAL, needs=["libframework.so"], calls=["dlopen"])])

    assert found["nvjpeg"] == Capability(
        "absent", 'pkg/image.so holds the text "not compiled with nvJPEG support"'
    )


def test_a_decoder_in_another_file_outweighs_that(build):
    files = [build(DENIAL), build(name="gpu.so", calls=["nvjpegDecode"])]

    assert capabilities(files)["nvjpeg"].presence == "present"


def test_a_stub_that_opens_the_library_proves_nothing(build):
    file = build("libnvjpeg.so.12", DENIAL, source="void nvjpegCreateEx(void) {}")

    assert capabilities([file])["nvjpeg"] == Capability(
        "unknown", 'pkg/image.so names "libnvjpeg.so", and may load it at run time'
    )


def test_readable_files_without_any_decoder(build):
    found = capabilities([build(needs=["libhelper.so"]), build(name="libhelper.so")])

    assert found.keys() == known().keys()
    assert {capability.presence for capability in found.values()} == {"absent"}


@pytest.mark.parametrize(
    ("texts", "options", "fact"),
    [
        ([], {"needs": ["libframework.so"]}, "needs libframework.so"),
        ([], {"calls": ["dlopen"]}, "can load other libraries"),
        (["not a PNG image"], {}, "mentions PNG"),
    ],
)
def test_a_format_may_be_decoded_in_ways_that_nvjpeg_cannot(build, texts, options, fact):
    found = capabilities([build(*texts, **options)])

    assert (found["png"].presence, found["nvjpeg"].presence) == ("unknown", "absent")
    assert found["png"].evidence.startswith(f"pkg/image.so {fact}")


def test_a_packed_file_hides_all_but_its_needs(build):
    found = capabilities([build(needs=["libpng16.so.16"], tail=b"UPX!" + bytes(32))])

    assert found.pop("png").presence == "present"
    assert set(found.values()) == {
        Capability("unknown", "pkg/image.so is packed, so its code cannot be read")
    }


def test_no_native_files():
    assert {capability.presence for capability in capabilities([]).values()} == {"unknown"}


def test_the_data_is_consistent():
    for info in known().values():
        assert all(signatures()[name].fork_of is None for name in info.libraries)
        assert info.publisher_advice
        assert info.user_advice
    assert "CPU" in known()["nvjpeg"].user_advice
    assert "JetPack 5.1.2 has no nvjpeg.h" in known()["nvjpeg"].machine_advice["aarch64"]
