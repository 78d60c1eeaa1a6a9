"""No native file is lost, whatever the metadata is like, and a back end is loaded as it must be."""

import json
import shutil

import pytest

from tests.support.lab import EXTENSION, Package, module, site_packages
from tests.support.specimens import split_pair, tally


def without_record(lab, *names):
    """Install `old` under other names, with nothing but METADATA. Also return its files."""
    environment = lab.environment(*split_pair(lab))
    site = site_packages(environment)
    shutil.rmtree(site / "old-1.0.dist-info")
    for name in names:
        info = site / name
        info.mkdir()
        file = "METADATA" if name.endswith(".dist-info") else "PKG-INFO"
        (info / file).write_text(f"Name: {name.partition('-')[0]}\nVersion: 2.0\n")
    files = []
    for top in ("old", "old.libs", *names):
        files.extend((site / top).rglob("*"))
    return environment, files


def parties(result):
    [finding] = result.findings("error")
    return finding["distributions"]


@pytest.mark.parametrize("names", [(), ("vision_python-2.0.dist-info",)])
def test_files_with_no_owner_are_a_party_by_their_folder(lab, reported, names):
    environment, _ = without_record(lab, *names)
    assert parties(reported("scan", environment)) == ["old", "new"]
    result = reported("check", environment)
    assert parties(result) == ["old", "new"]
    assert result.findings("error")[0]["evidence"] == "proven"


def test_metadata_that_lists_nothing_is_not_called_clean(lab, cli):
    environment, _ = without_record(lab, "vision-2.0.dist-info")
    result = cli("scan", environment, "vision")
    assert result.status == 2
    assert "does not say which files it has" in result.err


@pytest.mark.parametrize(
    ("names", "owner"),
    [((), "libvision"), (("vision-2.0.dist-info", "vision_headless-2.0.dist-info"), "vision")],
)
def test_condas_own_lists_are_read(lab, reported, names, owner):
    environment, files = without_record(lab, *names)
    listed = [str(path.relative_to(environment)) for path in files]
    (environment / "conda-meta").mkdir()
    (environment / "conda-meta/damaged.json").write_text("{")
    record = {"name": "libvision", "version": "2.0", "files": [*listed, "lib/libvision.so"]}
    (environment / "conda-meta/libvision.json").write_text(json.dumps(record))
    assert parties(reported("scan", environment)) == [owner, "new"]
    if names:
        assert parties(reported("scan", environment, "vision-headless", "new")) == [owner, "new"]


def test_installed_files_txt_is_read(lab, reported):
    info = "vision-2.0.egg-info"
    environment, files = without_record(lab, info)
    site = site_packages(environment)
    lines = [f"../{path.relative_to(site)}\n" for path in files]
    (site / info / "installed-files.txt").write_text("".join(lines))
    assert parties(reported("scan", environment)) == ["vision", "new"]


def test_a_folder_has_the_letter_case_of_its_own(lab, reported):
    native = lab.native("Vision", "int f(void) { return 1; }")
    environment = lab.environment(native)
    site = site_packages(environment)
    (site / "Vision-1.0.dist-info/RECORD").unlink()
    [dist] = reported("scan", environment)["distributions"]
    assert (dist["name"], dist["version"]) == ("vision", "1.0")


HOOK = """
import importlib.machinery, importlib.util, sys
def register(places):
    class Finder:
        def find_spec(name, path=None, target=None):
            if name in places:
                return importlib.util.spec_from_file_location(name, places[name])
    sys.meta_path.insert(0, Finder)
def install(sources, built, *rest):
    register({**sources, **built})
def MetaFinder(name, tops, build):
    register(PLACES)
"""


@pytest.mark.parametrize("backend", ["scikit-build-core", "meson-python"])
def test_an_editable_install_keeps_its_extension(lab, reported, backend):
    """The hooks have the shape that the two build backends write."""
    source = lab.file("__init__.py", "from . import _core")
    built = lab.compile("_core.so", EXTENSION.replace("NAME", "_core"), "-Wl,-z,execstack")
    places = {"mine": str(source), "mine._core": str(built)}
    if backend == "scikit-build-core":
        sources = {"mine": str(source)}
        extensions = {"mine._core": str(built)}
        call = f"install({sources}, {extensions}, None)"
    else:
        plan = {}
        for file in (source, built):
            plan[str(file)] = {"destination": f"{{py_platlib}}/mine/{file.name}"}
        (built.parent / "meson-info").mkdir()
        (built.parent / "meson-info/intro-install_plan.json").write_text(json.dumps({"x": plan}))
        call = f"PLACES = {places}\nMetaFinder('my-dist', {{'mine'}}, {str(built.parent)!r})"
    files = {
        "_my_editable.py": HOOK + call,
        "my.pth": "import _my_editable",
        "INFO/direct_url.json": '{"url": "file:///gone", "dir_info": {"editable": true}}',
    }
    environment = lab.environment(Package("my-dist", files))
    for command, target in (("scan", "mine"), ("scan", "my-dist"), ("check", "my-dist")):
        result = reported(command, environment, target)
        assert "mine/_core.so" in result.findings(rule="unsafe-binary")[0]["message"]
        assert not result["untested"]


def test_a_hook_that_fails_does_not_stop_the_command(lab, reported):
    hook = "import sys\nclass F:\n def find_spec(n, *_): assert n != 'mine'\nsys.meta_path += [F]"
    files = {
        "_hook.py": hook,
        "my.pth": "import _hook",
        "INFO/direct_url.json": '{"url": "file:///gone", "dir_info": {"editable": true}}',
    }
    environment = lab.environment(Package("mine", files), *split_pair(lab))
    assert reported("check", environment, "--no-diagnose").errors == ["split-library"]


def back_end(lab, then=""):
    guard = "import sys\nif 'db' not in sys.modules: raise ImportError('import db first')\n"
    return lab.native("db_binary", "int f(void) { return 1; }", then=guard + then)


def test_a_back_end_is_loaded_through_its_front_end(lab, reported):
    front = module("db", "import db_binary")
    front.requires = ["db-binary; extra == 'binary'"]
    result = reported("check", lab.environment(back_end(lab), front, split_pair(lab)[1]))
    assert (result.status, result["untested"]) == (0, [])
    assert set(result.outcomes) == {"db", "new", "db new", "new db"}


@pytest.mark.parametrize(
    "source", ["try:\n import db_binary\nexcept ImportError:\n pass", "import db_binary", ""]
)
def test_a_front_end_hides_no_broken_back_end(lab, reported, source):
    front = module("db", source)
    front.requires = ["db-binary"]
    environment = lab.environment(back_end(lab, "raise ImportError('broken')"), front)
    result = reported("check", environment, "--no-diagnose")
    assert (result.status, result.outcomes) == (1, {"db_binary": "error"})


def test_a_named_package_that_the_loader_refuses_stays_an_error(lab, reported):
    under = lab.native("under", "int help(void); int f(void) { return help(); }")
    app = lab.native("app", "int help(void) { return 1; }", mode="RTLD_GLOBAL", then="import under")
    app.requires = ["under"]
    environment = lab.environment(under, app)
    assert reported("check", environment, "under", "--no-diagnose").status == 1
    assert reported("check", environment).status == 0


@pytest.mark.parametrize("call", ["ctypes.CDLL(path, ctypes.RTLD_GLOBAL)", "finder.load(path)"])
def test_a_pure_wrapper_that_opens_another_packages_library_is_a_target(lab, reported, call):
    source = f"import ctypes, finder, old\npath = old.lib._name\n{call}\nctypes.CDLL(path)"
    finder = module("finder", "import ctypes\ndef load(p): ctypes.CDLL(p, ctypes.RTLD_GLOBAL)")
    natives = tally(lab, "old", 1), split_pair(lab)[1]
    environment = lab.environment(*natives, finder, module("wrapper", source))

    result = reported("check", environment, "--no-diagnose")

    assert [finding["rule"] for finding in result.findings("error")] == ["split-library"]
    assert result.outcomes["wrapper"] == "ok"
    assert "finder" not in result.outcomes
    assert reported("check", environment, "old", "new").status == 0


def test_a_pure_wrapper_for_another_system_is_counted_as_not_tested(lab, reported):
    wrapper = module("wrapper", "import ctypes\nctypes.CDLL('for-another-system.dll')")
    result = reported("check", lab.environment(split_pair(lab)[1], wrapper))
    assert (result.status, result.outcomes) == (0, {"new": "ok"})
    assert "import wrapper fails alone" in str(result["untested"])


@pytest.mark.parametrize(
    ("first", "defined", "is_a_target"),
    [("import other", "newer", True), ("", "newer", False), ("", "older", False)],
    ids=["clash", "works", "never-works"],
)
def test_an_extension_whose_failure_its_package_hides(lab, reported, first, defined, is_a_target):
    others = []
    if first:
        others.append(lab.native("other", "int x;", lab.compile("libkit.so.1", "int older;")))
    kit = lab.compile("libkit.so.1", f"int {defined};")
    source = EXTENSION.replace("NAME", "_fast") + "extern int newer; int *use = &newer;"
    files = {
        "driver/__init__.py": f"{first}\ntry:\n    import _fast\nexcept ImportError:\n    pass",
        "driver/libkit.so.1": kit,
        "_fast.so": lab.compile("_fast.so", source, kit, "-Wl,-rpath,$ORIGIN/driver"),
    }

    environment = lab.environment(Package("driver", files), *others)
    result = reported("check", environment)

    assert result.outcomes["driver"] == "ok"
    assert ("_fast" in result.outcomes) == is_a_target
    assert result.status == 0
    warnings = result.findings("warning")
    proven = [finding["rule"] for finding in warnings if finding["evidence"] == "proven"]
    assert proven == (["soname-clash"] if is_a_target else [])
    if is_a_target:
        assert reported("check", environment, "driver", "_fast").errors == ["soname-clash"]


@pytest.mark.parametrize("library", ["libcore3.10-9.2.so", "libcore.9.so", "libcore.so"])
def test_a_library_in_a_namespace_package_is_no_module(lab, reported, library):
    fast = lab.compile("fast.so", EXTENSION.replace("NAME", "fast"))
    files = {"space/fast.so": fast, f"space/{library}": lab.compile(library, "int x;")}
    result = reported("check", lab.environment(Package("space", files)))
    assert (result.status, result.outcomes) == (0, {"space.fast": "ok"})
