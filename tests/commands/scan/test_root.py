"""`scan --root` takes the system from an image, and nothing of it from this host."""

import json
import os
import platform
import shutil
from pathlib import Path

import pytest

import wheelguard
from tests.support import images
from tests.support.foreign import shared_object
from tests.support.lab import Package, module, opens
from tests.support.results import loud
from tests.support.roots import GlibcRoot, foreign_root, musl_root, other_machine
from tests.support.sampling import sampled
from tests.support.specimens import extension

MACHINE = platform.machine()
OTHER = other_machine()
MANYLINUX = f"py3-none-manylinux_2_17_{MACHINE}"
DEBIANS_PYTHON = "/usr/bin/python3"


@pytest.fixture
def root(lab):
    return GlibcRoot(lab)


@pytest.fixture
def needed(lab):
    return lab.compile("libneeded.so.1", "int needed;")


def user_of(lab, *flags, source="int own;", **metadata):
    own = lab.compile("libown.so", source, *flags)
    return Package("p", {"p/__init__.py": opens(own.name), "p/libown.so": own}, **metadata)


def foreign_user(machine, *needed):
    own = shared_object(machine, "libown.so", needed=needed)
    return Package("p", {"p/__init__.py": opens("libown.so"), "p/libown.so": own})


def missing(result):
    names = [
        library["name"]
        for library in result["system_libraries"]
        if library["required"] and not library["found"]
    ]
    assert bool(names) == bool(result.errors) == bool(result.status)
    return names


def nowhere(root, library):
    return False


def in_a_built_in_folder(root, library):
    root.add(root.libraries, library)
    return True


def configured_but_not_cached(root, library):
    root.add("/etc/ld.so.conf", b"/opt/lib\n")
    root.ldconfig()
    root.add("/opt/lib/", library)
    return False


def cached(root, library, *options):
    root.add("/etc/ld.so.conf", b"/opt/lib\n")
    root.add("/opt/lib/", library)
    root.ldconfig(*options)
    return True


def cached_in_the_format_of_old_releases(root, library):
    return cached(root, library, "-c", "compat")


def cached_but_removed(root, library):
    cached(root, library)
    root.at(f"/opt/lib/{library.name}").unlink()
    return False


def in_a_damaged_cache(root, library):
    cached(root, library)
    root.add("/etc/ld.so.cache", root.at("/etc/ld.so.cache").read_bytes()[:60])
    return False


def in_usr_local_with_no_cache(root, library):
    root.add("/usr/local/lib/", library)
    return False


def behind_an_absolute_link(root, library):
    root.add("/opt/real.so", library)
    root.at(root.libraries + library.name).symlink_to("/opt/real.so")
    return True


def behind_a_link_to_this_host(root, library):
    root.at(root.libraries + library.name).symlink_to(library)
    return False


def for_another_machine(root, library):
    root.add(root.libraries + library.name, shared_object(OTHER, library.name))
    return False


def preloaded(root, library):
    root.add("/opt/", library)
    root.add("/etc/ld.so.preload", f"# a comment\n/opt/{library.name}\n".encode())
    return True


@pytest.mark.parametrize(
    "place",
    [
        nowhere,
        in_a_built_in_folder,
        configured_but_not_cached,
        cached,
        behind_a_link_to_this_host,
        *sampled(
            [
                cached_in_the_format_of_old_releases,
                cached_but_removed,
                in_a_damaged_cache,
                in_usr_local_with_no_cache,
                behind_an_absolute_link,
                for_another_machine,
                preloaded,
            ],
            every=3,
        ),
    ],
)
def test_a_library_is_found_where_the_roots_loader_finds_it(lab, reported, root, needed, place):
    package = user_of(lab, needed)
    is_found = place(root, needed)

    result = reported("scan", lab.environment(package), "--root", root)

    assert missing(result) == ([] if is_found else ["libneeded.so.1"])
    assert root.can_open(package.files["p/libown.so"]) == is_found


def test_a_library_that_is_not_in_the_cache_yet_needs_only_ldconfig(lab, reported, root, needed):
    environment = lab.environment(user_of(lab, needed))
    configured_but_not_cached(root, needed)

    [error] = reported("scan", environment, "--root", root).findings("error")
    root.ldconfig()

    [fix] = [fix for fix in error["fixes"] if fix["audience"] == "user"]
    assert fix["text"].splitlines()[1:] == ["ldconfig"]
    assert reported("scan", environment, "--root", root).status == 0


def test_search_paths_and_variables_do_not_lead_to_this_host(
    lab, reported, root, needed, monkeypatch
):
    environment = lab.environment(user_of(lab, needed, f"-Wl,-rpath,{needed.parent}"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(needed.parent))
    monkeypatch.setenv("LD_PRELOAD", str(needed))

    on_host = reported("scan", environment)
    in_root = reported("scan", environment, "--root", root)
    root.add(str(needed), needed)
    with_the_folder = reported("scan", environment, "--root", root)

    assert missing(on_host) == missing(with_the_folder) == []
    assert missing(in_root) == ["libneeded.so.1"]
    assert (in_root["host"]["root"], in_root["host"]["environment"]) == (str(root), {})


def test_what_the_interpreter_links_is_neither_asked_for_nor_lent(lab, reported, root):
    if not os.path.exists(DEBIANS_PYTHON):
        pytest.skip("needs the system's Python, which links libz")
    zlib = lab.compile("libz.so.1", "int z;")
    packages = [user_of(lab, zlib), extension(lab, "plain")]

    result = reported("scan", lab.environment(*packages, python=DEBIANS_PYTHON), "--root", root)

    assert missing(result) == ["libz.so.1"]
    assert [error["distributions"] for error in result.findings("error")] == [["p"]]


def test_pythons_own_symbols_are_known_as_far_as_there_is_a_python(lab, reported, root):
    plain = extension(lab, "plain")
    odd = extension(lab, "odd", "extern int PyNo_Such; int *use = &PyNo_Such;")

    installed = reported("scan", lab.environment(plain, odd), "--root", root)
    as_wheel = reported("scan", lab.wheel(plain), "--root", root)

    assert [error["distributions"] for error in installed.findings("error")] == [["odd"]]
    assert loud(as_wheel) == []


def test_a_wheel_is_judged_by_the_root(lab, reported, root, needed):
    wheel = lab.wheel(user_of(lab, needed), MANYLINUX)

    lacking = reported("scan", wheel, "--root", root)
    root.add(root.libraries, needed)

    [error] = lacking.findings("error")
    assert error["fixes"][0]["kind"] == "system-package"
    assert missing(lacking) == ["libneeded.so.1"]
    assert missing(reported("scan", wheel, "--root", root)) == []


def test_a_wheel_is_not_blamed_for_what_an_absent_dependency_may_ship(lab, reported, root, needed):
    wheel = lab.wheel(user_of(lab, needed, requires=["other"]), MANYLINUX)

    result = reported("scan", wheel, "--root", root)

    assert result.errors == []
    assert "libneeded.so.1" in result.findings("note", "missing-library")[0]["message"]


def test_a_pure_wheel_that_opens_a_library_is_judged_too(lab, reported, root):
    package = module("p", "import ctypes\nctypes.CDLL('libresolv.so.2')")

    result = reported("scan", lab.wheel(package, "py3-none-any"), "--root", root)

    assert missing(result) == ["libresolv.so.2"]


def test_a_library_of_the_root_that_is_too_old_is_named_by_its_path_there(lab, reported, root):
    def runtime(version):
        script = lab.file("versions", f"{version} {{ global: *; }};")
        return lab.compile("libstdc++.so.6", "int part;", f"-Wl,--version-script={script}")

    source = "extern int part; int *use = &part;"
    package = user_of(lab, runtime("GLIBCXX_3.4.21"), source=source)
    root.add(root.libraries, runtime("GLIBCXX_3.4.19"))

    result = reported("scan", lab.environment(package), "--root", root)

    assert result.errors == ["missing-library"]
    assert "GLIBCXX_3.4.21" in json.dumps(result.findings("error"))
    assert f" {root.libraries}libstdc++.so.6" in json.dumps(result.findings("error"))
    assert "wheelguard-root" not in result.to_json()
    assert not root.can_open(package.files["p/libown.so"])


def test_the_caches_notice_each_change_of_a_root(lab, reported, root, needed):
    environment = lab.environment(user_of(lab, needed))
    link = root.at(root.libraries + needed.name)
    root.add("/opt/", needed)

    def scan():
        return missing(reported("scan", environment, "--root", root))

    assert scan() == [needed.name]
    link.symlink_to(f"/opt/{needed.name}")
    assert scan() == []
    link.unlink()
    assert scan() == [needed.name]
    root.add("/etc/ld.so.preload", f"/opt/{needed.name}".encode())
    assert scan() == []
    assert missing(reported("scan", environment)) == [needed.name]


def test_an_image_has_its_own_library_path_and_may_be_replaced(lab, reported, root, needed):
    environment = lab.environment(user_of(lab, needed))

    def scan(*variables):
        files = images.docker_files([images.folder_tar(root.folder)], env=variables)
        Path("image.tar").write_bytes(images.tar_bytes(files))
        return missing(reported("scan", environment, "--root", "image.tar"))

    assert scan("LD_LIBRARY_PATH=/opt/lib") == [needed.name]
    root.add("/opt/lib/", needed)
    assert scan("LD_LIBRARY_PATH=/opt/lib") == []
    assert scan() == [needed.name]


def test_a_lock_gets_the_wheels_of_the_roots_machine_and_glibc(lab, reported, monkeypatch):
    Path("index").mkdir()
    builds = {
        f"manylinux_2_17_{MACHINE}": foreign_user(MACHINE, "libhere.so.1"),
        f"manylinux_2_28_{OTHER}": foreign_user(OTHER, "libc.so.6", "libthere.so.1"),
        f"manylinux_2_34_{OTHER}": foreign_user(OTHER, "libnewer.so.1"),
    }
    for tag, package in builds.items():
        shutil.copy(lab.wheel(package, f"py3-none-{tag}"), "index")
    monkeypatch.setenv("UV_FIND_LINKS", os.path.abspath("index"))
    Path("requirements.txt").write_text("--no-index\np\n")
    root = foreign_root(lab, OTHER, glibc="2.31")

    locked = reported("scan", "requirements.txt", "--root", root)
    in_folder = reported("scan", "index/", "--root", root)

    assert missing(locked) == missing(in_folder) == ["libthere.so.1"]
    assert (locked["host"]["libc"], locked["host"]["machine"]) == ("glibc 2.31", OTHER)
    assert len(in_folder["skipped"]) == 2


def test_a_tag_for_a_newer_glibc_is_an_error(lab, reported):
    wheel = lab.wheel(foreign_user(OTHER), f"py3-none-manylinux_2_34_{OTHER}")

    result = reported("scan", wheel, "--root", foreign_root(lab, OTHER))

    assert result.errors == ["broken-install"]
    assert "asks for glibc 2.34, but the root has glibc 2.28" in result.to_json()
    assert reported("scan", wheel, "--root", foreign_root(lab, OTHER, glibc="2.34")).errors == []


def test_musl_has_its_own_folders_and_package_manager(lab, reported):
    root = musl_root(lab, MACHINE)
    package = foreign_user(MACHINE, f"libc.musl-{MACHINE}.so.1", "libpthread.so.0", "libz.so.1")
    wheel = lab.wheel(package, f"py3-none-musllinux_1_2_{MACHINE}")

    lacking = reported("scan", wheel, "--root", root)
    root.add("/usr/local/lib/libz.so.1", shared_object(MACHINE, "libz.so.1"))
    in_default_folder = reported("scan", wheel, "--root", root)
    root.add(f"/etc/ld-musl-{MACHINE}.path", b"/lib:/usr/lib\n")
    with_other_folders = reported("scan", wheel, "--root", root)

    assert missing(lacking) == missing(with_other_folders) == ["libz.so.1"]
    assert missing(in_default_folder) == []
    assert "apk add --no-cache so:libz.so.1" in lacking.to_json()
    assert lacking["host"]["libc"] == "musl 1.2.5"


def test_files_for_another_c_library_are_an_error_whatever_the_tag(lab, reported):
    wheel = lab.wheel(foreign_user(MACHINE, "libc.so.6"))

    result = reported("scan", wheel, "--root", musl_root(lab, MACHINE))

    assert result.errors == ["broken-install"]


def test_what_cannot_be_installed_in_the_root_is_refused(lab, cli):
    package = user_of(lab)
    environment = lab.environment(package)
    wheel = lab.wheel(package, MANYLINUX)
    foreign, musl = foreign_root(lab, OTHER), musl_root(lab, MACHINE)
    empty = foreign_root(lab, OTHER)
    shutil.rmtree(empty.at("/usr"))
    refusals = {
        (environment, foreign): "p cannot be imported in the root",
        (wheel, foreign): "no wheel of p fits the root",
        (wheel, musl): "no wheel of p fits the root",
        (wheel, foreign, "--platform", f"manylinux_2_34_{OTHER}"): "does not fit the root",
        (wheel, foreign, "--platform", "win_amd64"): "does not fit the root",
        (wheel, empty): "has no C library",
    }

    for (target, root, *options), message in refusals.items():
        result = cli("scan", target, "--root", root, *options)
        assert (result.status, message in result.err) == (2, True), result.err


def test_the_api_takes_a_root_and_the_closing_line_names_it(lab, cli, root, needed):
    wheel = lab.wheel(user_of(lab, needed), MANYLINUX)

    report = wheelguard.scan(wheel, root=root.folder)
    words = cli("scan", wheel, "--root", os.path.relpath(root.folder)).out.split()

    assert report.host.root == str(root)
    assert words[-4:] == ["in", "the", "root", f"{os.path.relpath(root.folder)}."]
