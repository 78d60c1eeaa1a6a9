"""Files that ask for an executable stack, which glibc 2.41 and later refuses to load."""

import platform
import struct

import pytest

from tests.support.lab import Package, module
from tests.support.replay import replay
from tests.support.results import loud, members
from tests.support.specimens import extension
from wheelguard.binary import elf
from wheelguard.loader.linux import hosts as glibc_hosts

IS_STRICT = glibc_hosts._glibc(" ".join(platform.libc_ver())) >= (2, 41)
needs_strict_glibc = pytest.mark.skipif(not IS_STRICT, reason="needs glibc 2.41 or later")
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86's default")

ASKS, ALLOWED = "-Wl,-z,execstack", "glibc.rtld.execstack=2"
PT_GNU_STACK = 0x6474E551


def opened(lab, flag=ASKS):
    return lab.native("mine", "int x;", flags=[flag])


def imported(lab, flag=ASKS):
    return extension(lab, "mine", "", "", flag)


def vendored(lab, flag=ASKS):
    return lab.native("mine", "int x;", lab.compile("libasm-0123abcd.so.1", "int y;", flag))


def unmarked(lab, *flags):
    """The header that says which stack the file needs is turned into an unused one."""
    package = lab.native("mine", "int x;", flags=flags)
    data = package.files["mine/libmine.so"].read_bytes()
    package.files["mine/libmine.so"] = data.replace(struct.pack("I", PT_GNU_STACK), bytes(4), 1)
    return package


def only_data(lab):
    return unmarked(lab, "-nostdlib")


each_form = pytest.mark.parametrize(
    "form",
    [
        opened,
        imported,
        vendored,
        pytest.param(unmarked, marks=needs_x86),
        pytest.param(only_data, marks=needs_x86),
    ],
)


@pytest.fixture
def glibc(monkeypatch):
    """Choose the release that the model of the loader assumes."""
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)

    def choose(*release):
        monkeypatch.setattr(glibc_hosts, "_glibc", lambda libc: release)

    return choose


@each_form
def test_scan_judges_by_the_release_of_glibc(lab, scan, reported, glibc, form):
    package = form(lab)
    python = ["--python", lab.environment(package), "--no-cache"]
    glibc(2, 40)
    assert form is only_data or loud(scan(package)) == [("unsafe-binary", "warning")]
    [warning] = scan(opened(lab)).findings("warning", "unsafe-binary")
    assert loud(reported("scan", *python)) == []

    glibc(2, 41)
    for result in (scan(package), reported("scan", "mine", *python), reported("scan", *python)):
        [error] = result.findings(rule="unsafe-binary")
        assert (result.status, error["severity"], error["id"]) == (1, "error", warning["id"])
        for_users = [fix for fix in error["fixes"] if fix["audience"] == "user"]
        assert for_users[0]["apply"]["env"] == {"GLIBC_TUNABLES": ALLOWED}


@pytest.mark.parametrize("form", [opened, imported, vendored])
def test_an_ordinary_stack_is_harmless(lab, scan, check, glibc, form):
    glibc(2, 41)
    package = form(lab, "-Wl,-z,noexecstack")

    assert loud(scan(package)) == loud(check(package)) == []


def test_a_file_that_no_import_loads_is_a_warning(lab, scan, glibc):
    glibc(2, 41)
    package = opened(lab)
    package.files["mine/__init__.py"] = ""

    assert loud(scan(package)) == [("unsafe-binary", "warning")]


def catching(lab, then):
    package = imported(lab)
    caught = "try:\n    from . import core\nexcept ImportError as error:\n    saved = error\n"
    package.files["mine/__init__.py"] = f"saved = None\n{caught}{then}"
    return package


def test_an_error_that_is_raised_later(lab, scan, glibc):
    glibc(2, 41)

    assert scan(catching(lab, "if saved: raise saved")).errors == ["unsafe-binary"]


def test_a_package_that_works_without_the_file_passes_check(lab, check, glibc):
    glibc(2, 41)

    assert loud(check(catching(lab, ""))) == [("unsafe-binary", "warning")]


def test_a_stack_that_is_executable_from_the_start(lab, reported, glibc, monkeypatch):
    glibc(2, 41)
    python = lab.environment(opened(lab))
    preload = lab.compile("libearly.so", "int x;", ASKS)
    for name, value in (("GLIBC_TUNABLES", f"a.b=1:{ALLOWED}"), ("LD_PRELOAD", str(preload))):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            result = reported("scan", "mine", "--python", python, "--no-cache")
        assert loud(result) == [("unsafe-binary", "warning")]


def assert_cured_by_the_tunable(result, tunables=ALLOWED):
    [finding] = result.findings("error")
    fix = finding["fixes"][0]
    assert (finding["rule"], finding["evidence"]) == ("unsafe-binary", "proven")
    assert (fix["status"], fix["apply"]["env"]) == ("verified", {"GLIBC_TUNABLES": tunables})
    return finding


def test_the_loaders_message_names_the_cause(lab, check, run, monkeypatch):
    """The package stands in for the loader, so that this runs on every glibc."""
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.rtld.execstack=1:glibc.malloc.arena_max=2")
    then = f"""
        if {ALLOWED!r} not in os.environ['GLIBC_TUNABLES']:
            raise OSError('libmine.so: cannot enable executable stack as shared object requires')
    """
    package = lab.native("mine", "int x;", flags=[ASKS], then=then)

    for result in (check(package), run("import mine", package, options=["--rerun"])):
        assert_cured_by_the_tunable(result, f"glibc.malloc.arena_max=2:{ALLOWED}")


@needs_strict_glibc
@each_form
def test_a_refused_import_is_proven(lab, check, run, scan, form):
    package = form(lab)
    finding = assert_cured_by_the_tunable(check(package))

    assert replay(lab.environment(package) / "bin/python", finding["fixes"][0]["apply"]) == 0
    assert_cured_by_the_tunable(run("import mine", package, options=["--rerun"]))
    for result in (scan(package), run("import mine", package)):
        assert [each["id"] for each in result.findings("error")] == [finding["id"]]


@needs_strict_glibc
def test_a_refused_file_of_a_dependency(lab, reported):
    python = lab.environment(module("app", "import mine"), opened(lab))

    assert reported("scan", "app", "--python", python).errors == ["unsafe-binary"]
    finding = assert_cured_by_the_tunable(reported("check", "app", "--python", python))
    assert finding["distributions"] == ["mine", "app"]


@needs_strict_glibc
def test_a_package_that_hides_the_loaders_message(lab, check):
    assert_cured_by_the_tunable(check(catching(lab, "if saved: raise ImportError('reinstall')")))


@each_form
def test_repair_clears_the_flag(lab, cli, check, tmp_path, form):
    result = cli("repair", lab.wheel(form(lab)), "--wheel-dir", tmp_path / "out")

    assert (result.status, result.err) == (0, "")
    assert "Cleared the flag for an executable stack" in result.out
    [written] = (tmp_path / "out").iterdir()
    files = {name: data for name, data in members(written).items() if "-info/" not in name}
    assert not any(elf.read(files[name]).executable_stack for name in files if ".so" in name)
    assert loud(check(Package("mine", files))) == []


def test_repair_with_nothing_to_rename(lab, cli, tmp_path):
    def repair(*flags):
        package = lab.native("mine", "static int x;", flags=flags)
        return cli("repair", lab.wheel(package), "--wheel-dir", tmp_path / "out")

    assert "there is nothing to do" in repair().err
    result = repair(ASKS)
    assert (result.status, "private names" in result.out) == (0, False)


def test_repair_refuses_code_that_runs_on_the_stack(lab, cli, tmp_path):
    returns = "0xd65f03c0" if platform.machine() == "aarch64" else "0xc3"
    source = f"""void mine_jump(void) {{
        unsigned code[] = {{{returns}}};
        __builtin___clear_cache((char *)code, (char *)(code + 1));
        ((void (*)(void))code)();
    }}"""
    package = lab.native("mine", source, flags=[ASKS], then="lib.mine_jump()")

    result = cli("repair", lab.wheel(package), "--wheel-dir", tmp_path / "out")

    assert (result.status, "SIGSEGV" in result.err) == (2, True)
    assert not (tmp_path / "out").exists()
