"""The model of ``ctypes.util.find_library`` finds what Python finds, and no more."""

import ctypes.util
import platform

import pytest

from tests.support.foreign import shared_object
from tests.support.roots import LDCONFIG, GlibcRoot, musl_root
from wheelguard.environment.site import Site
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.linux.hosts import root_model
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.system.linux_system import LinuxSystem
from wheelguard.system.trees import open_tree
from wheelguard.system.wanted_library import WantedLibrary


def found(root, name):
    site = Site([], linux=LinuxSystem.of_root(open_tree(root.folder)))
    file = root_model(Catalog(site)).search.find_wanted(WantedLibrary.any_version(name))
    return file.name if file else None


@pytest.mark.parametrize("name", ["z", "m", "resolv", "res", "absent"])
def test_on_this_host_the_answer_is_pythons(name):
    file = GlibcSearch(Catalog(Site([]))).find_wanted(WantedLibrary.any_version(name))

    assert (file.native.soname if file else None) == ctypes.util.find_library(name)


def test_with_glibc_it_takes_the_cache_and_the_program_that_prints_it(lab):
    root = GlibcRoot(lab)
    root.add(root.libraries, lab.compile("libwanted.so.3", "int wanted;"))

    assert found(root, "wanted") is None
    root.ldconfig()
    assert found(root, "wanted") == "libwanted.so.3"
    assert found(root, "want") is None
    root.at(LDCONFIG).unlink()
    assert found(root, "wanted") is None


def test_a_link_for_the_linker_counts_only_with_a_linker_and_objdump(lab):
    root = GlibcRoot(lab)
    root.add(root.libraries, lab.compile("libwanted.so.3", "int wanted;"))
    root.at(f"{root.libraries}libwanted.so").symlink_to("libwanted.so.3")

    root.add("/usr/bin/ld", b"")
    assert found(root, "wanted") is None
    root.add("/usr/bin/objdump", b"")
    assert found(root, "wanted") == "libwanted.so.3"


def test_with_musl_only_a_patched_python_lists_the_folders(lab):
    root = musl_root(lab, platform.machine())
    root.add("/usr/lib/libwanted.so.3", shared_object(platform.machine(), "libwanted.so.3"))

    root.add("/usr/lib/python3.12/ctypes/util.py", b"# Patched for Alpine Linux / musl")
    assert found(root, "wanted") == "libwanted.so.3"
    root.add("/usr/local/lib/python3.13/ctypes/util.py", b"# as released")
    assert found(root, "wanted") is None
