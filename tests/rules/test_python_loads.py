"""scan tells whether an import needs a library that Python code asks for, as a real import does."""

import subprocess
import textwrap

import pytest

from tests.support.lab import Package
from tests.support.results import loud
from wheelguard.imports.dry_run.values import is_plain

HEADER = """\
import contextlib, ctypes, glob, os, platform, sys
from ctypes.util import find_library
from pathlib import Path
"""

#: Each of these raises without libabsent, and passes with it.
NEEDING = {
    "checked": """
        name = find_library("absent")
        if not name:
            raise ImportError("no library")
        lib = ctypes.CDLL(name)
    """,
    "program": """
        lib = ctypes.cdll.LoadLibrary(os.environ.get("ABSENT") or find_library("absent"))
        getattr(lib, "absent_%s" % "version").restype = ctypes.c_int
    """,
    "generator": """
        def candidates():
            yield find_library("absent")
            if sys.platform == "darwin":
                yield "libabsent.dylib"
            yield "libabsent.so.1"

        def load():
            for name in filter(None, candidates()):
                try:
                    return ctypes.CDLL(name)
                except OSError:
                    pass
            raise ImportError("no library")

        lib = load()
    """,
    "none": """
        NAMES = {"Windows": ["absent.dll"], "Linux": ["absent.dll", f"libabsent.so.{1}"]}
        lib = None
        for name in NAMES[platform.system()]:
            with contextlib.suppress(OSError):
                lib = ctypes.CDLL(name)
        version = lib.absent_version
    """,
    "method": """
        class NotFound(OSError):
            pass

        class Loader:
            def __init__(self, stem, version=1):
                self.name = "lib{}.so.{}".format(stem, version)

            @property
            def lib(self):
                try:
                    return ctypes.CDLL(self.name)
                except OSError:
                    raise NotFound(self.name)

        try:
            lib = Loader("absent").lib
        except KeyError:
            lib = None
    """,
    "callables": """
        for name in ["absent.dll", lambda: find_library("absent")]:
            name = name() if callable(name) else name
            with contextlib.suppress(OSError):
                if name and (lib := ctypes.CDLL(name)):
                    break
        else:
            raise ImportError("no library")
    """,
    "ordinary": """
        if "sphinx" not in sys.argv[0] and "absent_tool" not in sys.modules:
            lib = ctypes.CDLL("libabsent.so.1")
    """,
    "records": """
        import collections, dataclasses, enum

        class Stem(enum.Enum):
            MAIN = "absent"

        @dataclasses.dataclass(frozen=True)
        class Loader:
            name: str

            def __enter__(self):
                return ctypes.CDLL(os.fsencode(self.name))

            def __exit__(self, *error):
                pass

        first, *others = [collections.namedtuple("Version", "major, minor")(2 * 1 - 1, 0), None]
        if platform.uname()[0] == "Linux" and sys.byteorder == "little":
            with Loader(f"lib{Stem.MAIN.value}.so.{first.major:d}") as lib:
                pass
    """,
    "renamed": """
        from ctypes import CDLL as Library
        import importlib.util

        class Single:
            def __new__(cls):
                cls.lib = Library("libabsent.so.1")
                return super().__new__(cls)

        if importlib.util.find_spec("absent_binary") is None:
            single = Single()
    """,
    "fallback": """
        own = list(Path(__file__).parent.glob("libabsent*"))
        lib = ctypes.CDLL(str(own[0]) if own else "libabsent.so.1")
    """,
}

#: Each of these passes without libabsent.
NOT_NEEDING = {
    "caught": """
        try:
            lib = ctypes.CDLL("libabsent.so.1")
        except OSError:
            lib = None
        if lib is not None:
            version = lib.absent_version
    """,
    "second": """
        for name in ("libabsent.so.1", "libresolv.so.2"):
            try:
                lib = ctypes.CDLL(name)
                break
            except OSError:
                continue
        else:
            raise ImportError("no library")
    """,
    "libc_symbol": """
        lib = ctypes.CDLL(find_library("absent"))
        length = lib.strlen
    """,
    "lazy": """
        def load():
            return ctypes.CDLL("libabsent.so.1")
    """,
    "searching": """
        import importlib.metadata
        name = "libabsent.so.1"
        for file in importlib.metadata.files("searching"):
            if file.stem == "__init__" and ".py" in file.suffixes:
                name = file.stem.replace("__init__", "libresolv.so.2")
        lib = ctypes.CDLL(name)
    """,
    "changed": """
        names = ["libabsent.so.1", "libm.so.6"]
        ctypes.CDLL(sorted(names, reverse=True)[0])
        names.sort(reverse=True)
        ctypes.CDLL(names[0])
        names.remove("libabsent.so.1")
        table = {"old": "libabsent.so.1"}
        del table["old"]
        for name in [*names, *table.values()]:
            ctypes.CDLL(name)
    """,
    "elsewhere": """
        class Nothing:
            def __bool__(self):
                return False

        try:
            program = ctypes.CDLL("")
        except OSError:
            program = None
        if Nothing() or platform.mac_ver()[0] or not program:
            lib = ctypes.CDLL("libabsent.so.1")
    """,
    "endless": """
        text = ["a"]
        for _ in range(200):
            text = [text, text]
            wide = "%0999999999d" % 1 if not text else f"{len(text)}" * 2
        name = find_library("absent")
    """,
}

LOADER = 'def load():\n    return ctypes.CDLL("libabsent.so.1")\n'


def wrapper(name, source, **modules):
    files = {f"{name}/__init__.py": HEADER + textwrap.dedent(source)}
    for module, text in modules.items():
        files[f"{name}/{module}.py"] = HEADER + textwrap.dedent(text)
    return Package(name, files)


def imports(environment, name):
    command = [environment / "bin/python", "-B", "-c", f"import {name}"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def blamed(result, severity):
    findings = result.findings(severity, "missing-library")
    return sorted(name for finding in findings for name in finding["distributions"])


def supply(lab, monkeypatch, *linked):
    """Give the system a libabsent, under the names that the loader and find_library look for."""
    library = lab.compile("libabsent.so.1", "int absent_version(void) { return 1; }", *linked)
    library.with_name("libabsent.so").symlink_to(library)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))


def test_the_errors_are_for_exactly_the_imports_that_fail(lab, reported):
    sources = NEEDING | NOT_NEEDING
    python = lab.environment(*(wrapper(name, source) for name, source in sources.items()))

    result = reported("scan", "--python", python)

    assert {name for name in sources if not imports(python, name)} == set(NEEDING)
    assert blamed(result, "error") == sorted(NEEDING)
    assert blamed(result, "warning") == []
    assert not any("absent.dll" in finding["message"] for finding in result.findings())


def test_a_library_that_is_there_is_listed_as_required_or_optional(lab, reported, monkeypatch):
    supply(lab, monkeypatch)
    optional = NOT_NEEDING["caught"].replace("libabsent.so.1", "libresolv.so.2")
    packages = [wrapper(name, source) for name, source in NEEDING.items()]

    result = reported("scan", "--python", lab.environment(*packages, wrapper("extra", optional)))

    listed = {library["name"]: library for library in result["system_libraries"]}
    assert loud(result) == []
    assert listed["libabsent.so.1"]["needed_by"] == sorted(NEEDING)
    assert (listed["libabsent.so.1"]["required"], listed["libabsent.so.1"]["found"]) == (True, True)
    assert not listed["libresolv.so.2"]["required"]


def test_a_library_may_be_opened_by_its_path_in_the_system(lab, reported):
    source = 'lib = ctypes.CDLL("/opt/absent/libabsent.so.1")'
    caught = f"with contextlib.suppress(OSError):\n    {source}"
    checked = f'assert os.path.exists("/opt/absent/libabsent.so.1")\n{source}'
    python = lab.environment(wrapper("p", source), wrapper("q", caught), wrapper("r", checked))

    result = reported("scan", "--python", python)

    assert [imports(python, name) for name in "pqr"] == [False, True, False]
    assert (blamed(result, "error"), blamed(result, "warning")) == (["p", "r"], [])
    assert "/opt/absent/libabsent.so.1" in result.findings("error")[0]["message"]


def test_a_value_with_much_text_is_not_computed_with():
    # As the argument of a template with many fields, it would give gigabytes.
    assert is_plain(["a" * 1000] * 10)
    assert not is_plain(["a" * 1000] * 1000)
    assert not is_plain(slice(["a" * 1000] * 1000))


def test_a_library_that_is_found_may_lack_another(lab, reported, monkeypatch):
    supply(lab, monkeypatch, lab.compile("libbelow.so.2", "int below;"))
    python = lab.environment(wrapper("p", NEEDING["generator"]))

    [error] = reported("scan", "--python", python).findings("error")

    assert not imports(python, "p")
    assert "p needs libbelow.so.2, which is not installed" in error["message"]


def test_all_libraries_are_named_and_not_only_the_first(lab, reported):
    source = 'libs = [ctypes.CDLL(f"lib{name}.so.1") for name in ("first", "second")]'

    result = reported("scan", "--python", lab.environment(wrapper("p", source)))

    [error] = result.findings("error")
    assert "needs libfirst.so.1 and libsecond.so.1" in error["message"]
    assert "any one" not in error["message"]


def test_what_the_source_does_not_decide_is_a_warning(lab, reported):
    source = 'if os.cpu_count() > 4:\n    lib = ctypes.CDLL("libabsent.so.1")'

    result = reported("scan", "--python", lab.environment(wrapper("p", source)))

    assert loud(result) == [("missing-library", "warning")]


@pytest.mark.parametrize("has_binary", [False, True])
def test_a_back_end_is_needed_only_without_another(lab, reported, has_binary):
    source = """
        def choose():
            try:
                from p_binary import impl
            except ImportError:
                from . import _pure as impl
            return impl
    """
    choosing = Package("p", {"p/__init__.py": textwrap.dedent(source) + "impl = choose()\n"})
    choosing.files["p/_loader.py"] = HEADER + LOADER
    choosing.files["p/_pure.py"] = "from ._loader import load as get\nlib = get()\n"
    binary = Package("p_binary", {"p_binary/__init__.py": "", "p_binary/impl.py": ""})
    python = lab.environment(choosing, binary) if has_binary else lab.environment(choosing)

    result = reported("scan", "--python", python)

    assert imports(python, "p") == has_binary
    assert loud(result) == ([] if has_binary else [("missing-library", "error")])


def with_public_module():
    return wrapper("p", "", _loader=LOADER, api="from . import _loader\nlib = _loader.load()")


@pytest.mark.parametrize("command", ["scan", "check"])
def test_a_public_module_that_cannot_be_imported_is_one_warning(lab, reported, command):
    result = reported(command, "--python", lab.environment(with_public_module()))

    assert loud(result) == [("missing-library", "warning")]
    assert "p.api cannot be imported" in result.findings("warning")[0]["message"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [("import p.api", ["p"]), ("try:\n    import p.api\nexcept OSError:\n    pass", [])],
)
def test_a_target_needs_the_library_of_a_package_that_it_imports(lab, reported, source, expected):
    python = lab.environment(with_public_module(), Package("app", {"app.py": source}))

    assert blamed(reported("scan", "app", "--python", python), "error") == expected


def with_variants(lab, sonames):
    source = """
        for release in (8, 5, 4):
            try:
                lib = ctypes.CDLL(Path(__file__).parent / f"libcore{release}.so")
                break
            except OSError:
                pass
        else:
            raise RuntimeError("no variant")
    """
    package = wrapper("p", source)
    for release, soname in zip((8, 5, 4), sonames, strict=True):
        name = f"libcore{release}.so"
        package.files[f"p/{name}"] = lab.compile(name, "int core;", lab.compile(soname, "int x;"))
    return package


def test_of_variants_that_all_fail_one_error_has_the_one_that_can_be_supplied(
    lab, reported, monkeypatch
):
    monkeypatch.setattr(
        "wheelguard.system.package_names.can_supply",
        lambda library, release: library.name == "libcodec.so.57",
    )
    package = with_variants(lab, ["libcodec.so.60", "libcodec.so.57", "libcodec.so.56"])

    result = reported("scan", "--python", lab.environment(package))

    [error] = result.findings("error")
    assert "p needs libcodec.so.57, which is not installed" in error["message"]
    assert "any one of them is enough" in error["message"]


def test_one_variant_that_loads_is_enough(lab, reported):
    package = with_variants(lab, ["libcodec.so.60", "libm.so.6", "libcodec.so.56"])

    assert reported("scan", "--python", lab.environment(package)).findings("error") == []
