"""Repaired wheels are unpacked and run by a plain interpreter; the real loader judges."""

import functools
import subprocess
import sys
import zipfile

import pytest

from tests.support import specimens
from tests.support.lab import Package, module, needs_cxx, record_line
from tests.support.results import members
from wheelguard.binary import elf
from wheelguard.commands.repair.failures import unrelated_failures
from wheelguard.environment.archive import Archive
from wheelguard.environment.site import Site
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.environment.wheels import wheels_at
from wheelguard.errors import WheelguardError
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.model import ProbeResult, Run
from wheelguard.repair import delivery, patchelf
from wheelguard.repair.plan import make_plan
from wheelguard.repair.writer import write_wheel

MARK = "0123abcd"


def exports(package, file):
    return elf.read(package.files[file]).symbols.exports


def draft(lab, *packages):
    """The repair of the first package without its check, which takes a scratch environment."""
    archives = [Archive(wheels_at(str(lab.wheel(package)))[0]) for package in packages]
    site = WheelSite(archives, Site([]))
    plan = make_plan(site.distributions[packages[0].name], GlibcSearch(Catalog(site)), MARK)
    path = lab.file(archives[0].wheel.path.name, "")
    patch = functools.partial(patchelf.patch, patchelf.find_patchelf(), folder=path.parent)
    write_wheel(archives[0], plan.edits, patch, "", path)
    return path


@pytest.fixture
def rename(lab):
    def run(package, *beside):
        files = members(draft(lab, package, *beside))
        return Package(package.name, {n: data for n, data in files.items() if "-info/" not in n})

    return run


@pytest.fixture
def python(lab):
    """What a program prints beside some packages, or None if it fails."""

    def run(program, *packages):
        folder = lab.file("site", "").parent
        for package in packages:
            with zipfile.ZipFile(lab.wheel(package)) as archive:
                archive.extractall(folder)
        done = subprocess.run(
            [sys.executable, "-Sc", program],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        return None if done.returncode else done.stdout.strip()

    return run


def test_the_command_cures_a_split_library(lab, cli, python, tmp_path):
    old, new = specimens.split_pair(lab)
    old.lies = ["numpy/__init__.py,sha256=x,1"]
    old.omits = ["old/libold.so"]
    old.files["INFO/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp36-cp36m-any\n"
    wheel = lab.wheel(old)
    original = wheel.read_bytes()

    result = cli("repair", wheel, "--wheel-dir", tmp_path / "a/b", "--with", lab.wheel(new))

    assert (result.status, result.err) == (0, "")
    assert "Checked old and new: 4 import orders passed" in result.out
    assert "rebuild it instead" in result.out
    assert wheel.read_bytes() == original
    [written] = (tmp_path / "a/b").iterdir()
    assert written.name == wheel.name
    files = members(written)
    record = files.pop("old-1.0.dist-info/RECORD").decode().splitlines()
    hashed = [record_line(name, data) for name, data in files.items()]
    assert record == [*hashed, "old-1.0.dist-info/RECORD,,"]
    tag = wheel.stem.split("-", 2)[2]
    assert files["old-1.0.dist-info/WHEEL"].decode().splitlines()[2:] == [f"Tag: {tag}"]
    program = "import old, new; print(old.add(1, 2), new.add(3, 4))"
    assert python(program, old, new) is None
    assert python(program, Package("old", files), new) == "3 7"

    again = cli("repair", written, "--wheel-dir", tmp_path / "c")
    assert again.status == 2
    assert "repaired already" in again.err


def test_nothing_is_written_when_the_repair_breaks_the_wheel(lab, cli, tmp_path):
    package = specimens.gauge(lab, "sly", 1, then="getattr(lib, 'level_eguag'[::-1])")
    result = cli("repair", lab.wheel(package), "--wheel-dir", tmp_path / "out")
    assert result.status == 2
    assert "the repair would break import sly" in result.err
    assert "gauge_level" in result.err
    assert not (tmp_path / "out").exists()


def test_the_output_is_reproducible(lab, monkeypatch):
    package = specimens.gauge(lab, "one", 1)
    outputs = set()
    for now in ("1000000000", "1700000000"):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", now)
        outputs.add(draft(lab, package).read_bytes())
    assert len(outputs) == 1


@pytest.mark.parametrize(
    "pair",
    [
        specimens.hashed_pair,
        specimens.soname_pair,
        specimens.capture_pair,
        pytest.param(specimens.unique_pair, marks=needs_cxx),
    ],
)
def test_other_kinds_of_conflict_are_cured(lab, rename, python, pair):
    first, second = pair(lab)
    if pair is specimens.capture_pair:
        first.files["hoarder/__init__.py"] += "assert lib.add(2, 3) == 5"
    program = f"import {first.name}, {second.name}; print('ok')"
    assert python(program, first, second) is None
    assert python(program, rename(first), second) == "ok"


def test_names_that_python_looks_up_stay(lab, rename, python):
    source = "".join(
        f"int {name}(void) {{ return {number}; }}"
        for number, name in enumerate(["by_attr", "by_text", "op_add", "inflate", "unused"])
    )
    vendored = lab.compile("libkit-00000001.so", source)
    opened = lab.compile("libopened.so.1", "int seven(void) { return 7; }")
    then = """
        import zlib
        mode, fast = "inflate", getattr(zlib, "unused" + "", None)  # inflate
        values = [lib.by_attr(), lib["by_text"](), getattr(lib, f"op_{'add'}")()]
        values.append(ctypes.CDLL("libopened.so.1").seven())
    """
    repaired = rename(lab.native("app", "", vendored, opened, then=then))
    assert exports(repaired, f"app.libs/libkit-00000001-{MARK}.so") == {
        "by_attr",
        "by_text",
        "op_add",
        f"wg{MARK}_inflate",
        f"wg{MARK}_unused",
    }
    assert python("import app; print(app.values)", repaired) == "[0, 1, 2, 7]"


def test_names_that_native_code_looks_up_stay(lab, rename, python):
    hooks = lab.compile("libhooks-00000001.so", "int hook(void) { return 6; } int other;")
    source = """
        void *dlsym(void *, const char *);
        int call(void) { return ((int (*)(void))dlsym(0, "hook"))(); }
    """
    repaired = rename(lab.native("app", source, hooks))
    assert exports(repaired, f"app.libs/libhooks-00000001-{MARK}.so") == {"hook", f"wg{MARK}_other"}
    assert python("import app; print(app.lib.call())", repaired) == "6"


def test_an_extension_keeps_only_its_entry_point(lab, rename, python):
    repaired = rename(specimens.extension(lab, "ext", "int helper(void) { return 1; }"))
    private = {f"wg{MARK}_helper", f"wg{MARK}_uses_capsules"}
    assert exports(repaired, "ext/core.so") == {"PyInit_core", *private}
    assert python("import ext; print(ext.core.__name__)", repaired) == "ext.core"


def test_what_a_dependent_links_against_stays(lab, rename, python):
    source = "int lent(void) { return 4; } int spare(void) { return 5; }"
    library = lab.compile("libkit-00000001.so", source)
    base = lab.native("base", "", library)
    source = "int lent(void); int get(void) { return lent(); }"
    user = lab.native("user", source, flags=[library, "-Wl,-rpath,$ORIGIN/../base.libs"])
    repaired = rename(base, user)
    assert exports(repaired, "base.libs/libkit-00000001.so") == {"lent", f"wg{MARK}_spare"}
    assert python("import user; print(user.lib.get())", repaired, user) == "4"


def test_a_library_that_comes_with_headers_stays(lab, rename):
    library = lab.compile("libpng16.so.16", "int png_read(void) { return 1; }")
    files = {
        "sdk/include/png16/png.h": "int png_read(void);",
        "sdk/libpng16.so.16": library,
        "sdk/libsdk.so": lab.compile("libsdk.so", "", library, "-Wl,-rpath,$ORIGIN"),
    }
    assert exports(rename(Package("sdk", files)), "sdk/libpng16.so.16") == {"png_read"}


def test_versions_survive_and_a_sibling_keeps_the_systems_copy(lab, rename, python):
    def gauge(name, level):
        script = lab.file("map", f"V{level} {{ global: gauge_level; local: *; }};")
        source = f"int gauge_level(void) {{ return {level}; }}"
        return lab.compile(name, source, f"-Wl,--version-script={script}")

    user = "int gauge_level(void); int get(void) { return gauge_level(); }"
    system = gauge("libgauge.so.2", 2)
    package = lab.native("app", user, gauge("libgauge-00000001.so.1", 1))
    package.files["app/libside.so"] = lab.compile(
        "libside.so", user, system, f"-Wl,-rpath,{system.parent}"
    )
    repaired = rename(package)
    assert f"wg{MARK}_gauge_level" in exports(repaired, f"app.libs/libgauge-00000001-{MARK}.so.1")
    program = "import app, ctypes; print(app.lib.get(), ctypes.CDLL('app/libside.so').get())"
    assert python(program, repaired) == "1 2"


def test_a_bundled_malloc_is_not_put_to_work(lab, rename, python):
    pool = lab.compile("libpool-00000001.so", "void *malloc(unsigned long n) { return 0; } int x;")
    source = "void *malloc(unsigned long); int works(void) { return malloc(1) != 0; }"
    repaired = rename(lab.native("app", source, pool, flags=["-fno-builtin"]))
    assert python("import app; print(app.lib.works())", repaired) == "1"


@needs_cxx
def test_cxx_keeps_its_own_namespace_and_the_runtimes_types(lab, rename, python):
    source = """
        namespace std { struct thing { virtual ~thing() {} }; void __throw_bad_alloc(); }
        namespace kit { struct error : std::thing {}; void fail() { throw error(); } }
        namespace app { int one() { return 1; } }
        extern "C" int caught() {
            try { kit::fail(); } catch (std::thing &) {
                try { std::__throw_bad_alloc(); } catch (...) { return app::one(); }
            }
            return 0;
        }
    """
    repaired = rename(lab.native("app", source, then="value = lib.caught()", compiler="c++"))
    public = {name for name in exports(repaired, "app/libapp.so") if not name.startswith("wg")}
    assert public == {"caught", "_ZN3app3oneEv", "_ZTISt5thing", "_ZTSSt5thing"}
    assert python("import app; print(app.value)", repaired) == "1"


def test_a_file_without_section_headers_is_refused(lab, rename):
    package = specimens.gauge(lab, "bare", 1)
    data = bytearray(package.files["bare/libbare.so"].read_bytes())
    data[40:48] = bytes(8)  # e_shoff
    data[60:64] = bytes(4)  # e_shnum and e_shstrndx
    package.files["bare/libbare.so"] = bytes(data)
    with pytest.raises(WheelguardError, match=r"bare/libbare\.so has no section headers"):
        rename(package)


def test_refusals(lab, cli, tmp_path):
    library = lab.compile("libx.so", "int x;").read_bytes()
    plain = lab.wheel(module("plain", ""))

    def holding(data, *tag):
        return lab.wheel(Package("x", {"x/__init__.py": "", "x/libx.so": data}), *tag)

    for message, wheel, *options in [
        ("it has no native code", plain),
        ("nothing to do: every name", holding(library)),
        ("UPX has packed x/libx.so", holding(library + b"UPX!" + bytes(32))),
        ("x/libx.so cannot be read", holding(library[:200])),
        ("cannot run on this host", holding(library, "py3-none-manylinux2014_s390x")),
        ("cannot run on this host", holding(library, "py3-none-win_amd64")),
        ("it is for cp27mu", holding(library, "cp27-cp27mu-any")),
        ("not a readable zip archive", lab.file("x-1-py3-none-any.whl", "text")),
        ("no such file", tmp_path / "x-1-py3-none-any.whl"),
        ("is a folder", tmp_path),
        ("would replace", plain, "--wheel-dir", plain.parent),
        ("is not a folder", plain, "--wheel-dir", plain / "below"),
        ("a requirement with a name", plain, "--with", "./sources"),
    ]:
        result = cli("repair", wheel, "--wheel-dir", tmp_path / "out", *options)
        assert (result.status, result.out) == (2, "")
        assert message in result.err
        assert not (tmp_path / "out").exists()


def test_patchelf_must_be_new_enough(lab, monkeypatch):
    program = lab.file("patchelf", "#!/bin/sh\necho patchelf 0.14.3\n")
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(program.parent))
    monkeypatch.setenv("PATH", str(program.parent))
    with pytest.raises(WheelguardError, match=r"there is none.*wheelguard\[repair\]"):
        patchelf.find_patchelf()
    program.chmod(0o755)
    with pytest.raises(WheelguardError, match=r"0\.19\.1 or later.*is patchelf 0\.14\.3"):
        patchelf.find_patchelf()


def test_another_file_is_never_replaced(lab):
    there = lab.file("x.whl", "first")
    delivery.deliver(lab.file("x.whl", "first"), there)
    with pytest.raises(WheelguardError, match="exists and differs"):
        delivery.deliver(lab.file("x.whl", "other"), there)
    assert [path.read_text() for path in there.parent.iterdir()] == ["first"]


def runs(*failing, step="import b"):
    """Both controls and both orders of the wheel `a` and its neighbour `b`."""
    probes = () if step.startswith("import") else (ProbeResult(step, "error", "boom"),)
    return [
        Run(tuple(order), "error", step, "boom", probes=probes)
        if order in failing
        else Run(tuple(order), "ok")
        for order in ("a", "b", "ab", "ba")
    ]


@pytest.mark.parametrize(("alone", "step"), [("b", "import b"), ("b", "b:png"), ("a", "a:png")])
def test_what_failed_alone_before_is_not_the_repairs_fault(alone, step):
    both = runs(alone, "ab", "ba", step=step)
    note = f"{alone} fails alone, with or without the repair ({step}: boom)."
    assert unrelated_failures(both, lambda: both, ["a"]) == [note]


@pytest.mark.parametrize(
    ("after", "before", "message"),
    [
        (runs("b", "ab", "ba"), runs(), "would break import b"),
        (runs("ab"), runs("ab"), "does not cure import a, b"),
        (runs("a", step="import a"), runs("a", step="import a"), "cannot run on this host"),
    ],
)
def test_other_failures_stop_the_repair(after, before, message):
    with pytest.raises(WheelguardError, match=message):
        unrelated_failures(after, lambda: before, ["a"])
