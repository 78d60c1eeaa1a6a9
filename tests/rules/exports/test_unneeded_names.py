"""An extension's plain names that nothing needs give a note, also with no signature."""

import subprocess

import pytest

from tests.support.lab import EXTENSION, Package

HELPERS = "int log_message(void) { return 1; } int hash_table_new(void) { return log_message(); }"
NAMES = ["hash_table_new", "log_message"]
OPENS_CORE = "import ctypes\nfrom mine import core\nlib = ctypes.CDLL(core.__file__)\n"


def module(lab, source, *flags, name="core"):
    return lab.compile(f"{name}.so", source + EXTENSION.replace("NAME", name), *flags)


def package_with(core, init="from . import core\n", **files):
    others = {f"mine/{name.replace('_', '.')}": data for name, data in files.items()}
    return Package("mine", {"mine/__init__.py": init, "mine/core.so": core, **others})


def test_the_script_hides_the_names_and_every_user_still_works(lab, scan):
    source = HELPERS + "int by_ctypes(void) { return 5; } int by_sibling(void) { return 6; }"
    source += "int in_header;"
    core = module(lab, source)
    calls = "int by_sibling(void); int run(void) { return by_sibling(); }"
    user = lab.compile("libuser.so", calls, core, "-Wl,-rpath,$ORIGIN")
    init = OPENS_CORE + "user = ctypes.CDLL(core.__file__.replace('core.so', 'libuser.so'))\n"
    init += "assert (lib.by_ctypes(), user.run()) == (5, 6)\n"
    package = package_with(core, init, libuser_so=user, api_h="extern int in_header;")

    result = scan(package)
    [note] = result.findings(rule="leaked-symbols")
    assert (result.status, note["severity"], note["symbols"]) == (0, "note", NAMES)

    [fix] = note["fixes"]
    script = lab.file("exports.map", fix["text"].partition("\n")[2])
    package.files["mine/core.so"] = module(lab, source, f"-Wl,--version-script={script}")
    probe = "from mine import lib; lib.in_header\n"
    probe += f"assert not any(hasattr(lib, name) for name in {NAMES})"
    subprocess.run([lab.environment(package) / "bin/python", "-c", probe], check=True)
    assert not scan(package).findings(rule="leaked-symbols")


def test_a_distribution_gets_one_note(lab, scan):
    package = package_with(module(lab, HELPERS), more_so=module(lab, "int table;", name="more"))
    [note] = scan(package).findings(rule="leaked-symbols")
    [fix] = note["fixes"]
    assert note["symbols"] == [*NAMES, "table"]
    assert "PyInit_*;" in fix["text"]


@pytest.mark.parametrize(
    "source",
    [
        "int __pyx_module_is_main_mine__core, _cffi_exports, CPyStatics, data_start, _etext;",
        "int wg0123abcd_log_message;",
        "int mine_api(void) { return 0; }",
        "int sqlite3_extension_init(void) { return 0; }",
        'void *dlsym(void *, char *); int hook; void *mine_f(void) { return dlsym(0, "hook"); }',
    ],
    ids=["toolchain", "repaired", "project", "plugin", "dlsym"],
)
def test_names_with_a_purpose_give_no_note(lab, scan, source):
    assert not scan(package_with(module(lab, source))).findings(rule="leaked-symbols")


@pytest.mark.parametrize("way", ["native", "ctypes"])
def test_what_a_dependent_uses_is_needed(lab, scan, way):
    if way == "native":
        calls = "int log_message(void); int run(void) { return log_message(); }"
        dependent = lab.native("other", calls)
    else:
        dependent = Package("other", {"other/__init__.py": OPENS_CORE + "lib.log_message()"})
    dependent.requires = ["mine"]
    result = scan(package_with(module(lab, HELPERS)), dependent)
    [note] = result.findings(rule="leaked-symbols")
    assert note["symbols"] == ["hash_table_new"]
    assert "log_message;" in note["fixes"][0]["text"]
