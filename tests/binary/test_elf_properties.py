"""The ELF reader against pyelftools, on libraries that a seed generates."""

import io
import random

import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection

from tests.support.foreign import MACHINES, shared_object
from wheelguard.binary import elf

OPTIONS = [
    ["--hash-style=gnu", "--hash-style=sysv", "--hash-style=both"],
    ["--enable-new-dtags", "--disable-new-dtags"],
    ["-z,execstack", "-z,noexecstack"],
    ["-z,now", "-z,lazy", "-Bsymbolic", "-Bsymbolic-functions"],
    ["-z,separate-code", "-z,noseparate-code", "-z,norelro", "-s"],
]


def words(dice, most):
    """Few letters, so that one name is often the end of another."""
    count = dice.choice([0, 1, dice.randrange(most)])
    return sorted({"".join(dice.choices("xy_", k=dice.randint(1, 6))) + "z" for _ in range(count)})


def compiled(lab, dice):
    lines = ["int puts(const char *);"]
    uses = ['puts("")']
    for name in words(dice, 120):
        mark = dice.choice(["used", "weak", 'visibility("protected")', 'visibility("hidden")'])
        definition, use = dice.choice(
            [
                (f"int {name}(void) {{ return 1; }}", f"{name}()"),
                (f"int {name} = 1;", name),
                (f"const int {name} = 1;", f"(long)&{name}"),
                (f"__thread int {name};", name),
            ]
        )
        if dice.random() < 0.2:  # another library defines the name
            lines.append(f"int {name}();")
            use = f"{name}()"
        else:
            lines.append(f"__attribute__(({mark})) {definition}")
        if dice.choice([False, True]):
            uses.append(use)
    lines.append(f"long user(void) {{ return {' + '.join(uses)}; }}")
    flags = [dice.choice(alternatives) for alternatives in OPTIONS]
    flags += [f"-rpath,$ORIGIN/{folder}" for folder in words(dice, 4)]
    if dice.random() < 0.6:
        script = f"V_1 {{ global: x*; }}; V_2 {{ global: y*; {dice.choice(['', 'local: *;'])} }};"
        flags.append(f"--version-script={lab.file('versions', script)}")
    return lab.compile("liba.so.1", "\n".join(lines), "-Wl," + ",".join(flags)).read_bytes()


def tags_of(file):
    tags = list(next(file.iter_segments("PT_DYNAMIC")).iter_tags())

    def texts(name):
        return tuple(getattr(tag, name) for tag in tags if tag["d_tag"] == f"DT_{name.upper()}")

    def folders(name):
        found = []
        for path in texts(name):
            found += path.split(":")
        return tuple(found)

    return texts("soname")[0], texts("needed"), folders("rpath"), folders("runpath")


def versions_of(file):
    defined = {}
    needed = {}
    for section in file.iter_sections("SHT_GNU_verdef"):
        for version, names in list(section.iter_versions())[1:]:
            defined[version["vd_ndx"]] = next(names).name
    for section in file.iter_sections("SHT_GNU_verneed"):
        for library, versions in section.iter_versions():
            for version in versions:
                needed[version["vna_other"]] = (library.name, version.name, False)
    return defined, needed


def relocated_symbols(tables):
    indices = set()
    for table in tables:
        indices.update(entry["r_info_sym"] for entry in table.iter_relocations())
    return indices


def symbols_of(file):
    """For each symbol: its name and version, and if it is exported and referenced."""
    tables = [section for section in file.iter_sections() if isinstance(section, RelocationSection)]
    relocated = relocated_symbols(tables)
    versions = file.get_section_by_name(".gnu.version")
    for index, symbol in enumerate(file.get_section_by_name(".dynsym").iter_symbols()):
        version = versions.get_symbol(index)["ndx"]
        is_global = symbol["st_info"]["bind"] != "STB_LOCAL"
        yield (
            symbol.name,
            {"VER_NDX_LOCAL": 0, "VER_NDX_GLOBAL": 1}.get(version, version),
            is_global and symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS"),
            is_global and index in relocated,
        )


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 60))]
)
def test_compiled_libraries(lab, seed):
    data = compiled(lab, random.Random(seed))
    ours = elf.read(data)
    theirs = ELFFile(io.BytesIO(data))
    symbols = ours.symbols
    rows = zip(symbols.names, symbols.version, symbols.exported, symbols.referenced, strict=True)

    assert (ours.soname, ours.needed, ours.rpath, ours.runpath or ()) == tags_of(theirs)
    assert (ours.defined_versions, ours.needed_versions) == versions_of(theirs)
    assert {row for row in rows if any(row[2:])} == {r for r in symbols_of(theirs) if any(r[2:])}
    assert ours.tls_size == sum(segment["p_memsz"] for segment in theirs.iter_segments("PT_TLS"))
    assert ours.executable_stack == next(theirs.iter_segments("PT_GNU_STACK"))["p_flags"] & 1


# pyelftools reads the hash table of s390x with words of the wrong size.
@pytest.mark.parametrize("machine", sorted(MACHINES.keys() - {"s390x"}))
def test_every_class_and_byte_order(machine):
    dice = random.Random(machine)
    for _ in range(3):
        data = shared_object(machine, "liba.so", words(dice, 30), words(dice, 30), words(dice, 5))
        ours = elf.read(data)
        theirs = ELFFile(io.BytesIO(data))
        dynamic = next(theirs.iter_segments("PT_DYNAMIC"))
        symbols = list(dynamic.iter_symbols())
        relocated = relocated_symbols(dynamic.get_relocation_tables().values())

        assert (ours.soname, ours.needed, ours.rpath, ours.runpath or ()) == tags_of(theirs)
        assert ours.symbols.exports == {s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF"}
        assert ours.symbols.references == {symbols[index].name for index in relocated}
