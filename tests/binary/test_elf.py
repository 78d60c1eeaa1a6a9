"""The ELF reader, with pyelftools as the second opinion."""

import io
import random
import struct

import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from PIL import _imaging

from tests.support.foreign import shared_object
from wheelguard.binary import elf

SOURCE = """
    #include <stdio.h>
    #include <string.h>
    int counter;
    __thread int local;
    int plain(void) { return counter + local; }
    __attribute__((weak)) int weak(void) { return plain(); }
    __attribute__((visibility("protected"))) int protected(void) { return puts("text"); }
    __attribute__((visibility("hidden"))) int hidden(void) { return protected(); }
"""


def second_opinion(data):
    file = ELFFile(io.BytesIO(data))
    symbols = list(file.get_section_by_name(".dynsym").iter_symbols())
    relocated = set()
    for section in file.iter_sections():
        if isinstance(section, RelocationSection):
            relocated.update(entry["r_info_sym"] for entry in section.iter_relocations())
    is_global = [symbol["st_info"]["bind"] != "STB_LOCAL" for symbol in symbols]
    tags = list(file.get_section_by_name(".dynamic").iter_tags())
    return (
        tuple(tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"),
        {
            symbol.name
            for symbol, counts in zip(symbols, is_global, strict=True)
            if counts and symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS")
        },
        {symbols[index].name for index in relocated if is_global[index]},
    )


def opinion(data):
    parsed = elf.read(data)
    return parsed.needed, set(parsed.symbols.exports), set(parsed.symbols.references)


@pytest.mark.parametrize(
    "flag", ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv", "-s", "-Wl,-Bsymbolic"]
)
def test_compiled_libraries(lab, flag):
    data = lab.compile("liba.so", SOURCE, flag).read_bytes()

    assert opinion(data) == second_opinion(data)
    assert {"plain", "weak", "protected"} <= opinion(data)[1]
    assert ("plain" in opinion(data)[2]) == (flag != "-Wl,-Bsymbolic")


def test_a_real_extension():
    with open(_imaging.__file__, "rb") as file:
        data = file.read()

    assert opinion(data) == second_opinion(data)


def test_a_library_that_exports_nothing(lab):
    data = lab.compile("liba.so", SOURCE, "-Wl,--version-script", lab.file("v", "{ local: *; };"))

    assert opinion(data.read_bytes()) == second_opinion(data.read_bytes())


def test_tags_and_versions(lab):
    script = lab.file("versions", "A_1 { global: plain; local: *; };")
    flags = [f"-Wl,--version-script={script},-rpath,$ORIGIN:/opt,--enable-new-dtags,-z,execstack"]
    parsed = elf.read(lab.compile("liba.so.1", SOURCE, *flags).read_bytes())

    assert (parsed.soname, parsed.rpath, parsed.runpath) == ("liba.so.1", (), ("$ORIGIN", "/opt"))
    assert parsed.executable_stack
    assert list(parsed.symbols.exports) == ["plain"]
    symbols = parsed.symbols
    version = dict(zip(symbols.names, symbols.version, strict=True))
    assert parsed.defined_versions[version["plain"]] == "A_1"
    assert parsed.needed_versions[version["puts"]][0] == "libc.so.6"


@pytest.mark.parametrize("table", [0, 7, 1 << 60])
def test_section_headers_are_only_a_hint(lab, table):
    data = lab.compile("liba.so", SOURCE).read_bytes()
    damaged = bytearray(data)
    struct.pack_into("=Q", damaged, 0x28, table)

    assert opinion(damaged) == second_opinion(data)
    assert any(b"text" in damaged[start:end] for start, end in elf.read(damaged).constants)


def test_a_table_in_the_last_page_of_a_segment():
    data = bytearray(shared_object("x86_64", "liba.so", ["f"], needed=["libb.so"]))
    struct.pack_into("<QQ", data, 64 + 32, 256, 256)  # the segment's two sizes

    assert opinion(data) == (("libb.so",), {"f"}, set())


def with_damage(data, dice):
    """Return a copy with eight random bytes. One copy in three is also cut short."""
    length = dice.choice([len(data), len(data), dice.randrange(len(data))])
    damaged = bytearray(data[:length])
    if not damaged:
        return damaged
    for _ in range(8):
        value = dice.randrange(256)
        # Half of the changes aim at the headers and tables at the file's start.
        reach = min(length, dice.choice([2048, 1 << 20]))
        damaged[dice.randrange(reach)] = value
    return damaged


def test_damage_raises_nothing_but_elf_error(lab):
    data = lab.compile("liba.so", SOURCE).read_bytes()
    dice = random.Random(1)
    rejected = 0
    for _ in range(1500):
        try:
            opinion(with_damage(data, dice))
        except elf.ElfError:
            rejected += 1

    assert 0 < rejected < 1500


@pytest.mark.parametrize(
    ("field", "value"), [(4, b"\x14"), (4, b"\x13"), (4, b"\x32"), (8, bytes(8))]
)
def test_what_glibc_never_binds_to_is_no_export(field, value):
    """A file's name, a section's, an unknown binding, and a function at address 0."""
    data = bytearray(shared_object("x86_64", "liba.so", ["f", "g"]))
    at = 256 + 24 + field
    data[at : at + len(value)] = value

    assert elf.read(data).symbols.exports == {"g"}


def test_constants_that_many_segments_name_are_searched_once():
    data = bytearray(shared_object("x86_64", "liba.so"))
    data[64 + 2 * 56 : 64 + 3 * 56] = data[64 : 64 + 56]
    struct.pack_into("<H", data, 56, 3)

    assert elf.read(data).constants == ((0, len(data)),)
