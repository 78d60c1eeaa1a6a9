"""The facts that are kept of each module's source, and the short cuts that rest on them."""

import pytest

from tests.support.lab import Package
from wheelguard.environment.archive import Archive
from wheelguard.environment.site import Site
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.environment.wheels import wheels_at
from wheelguard.imports import loading_words
from wheelguard.imports.dry_run.selection import ModuleSelection
from wheelguard.imports.modules import Modules

LOADER = "import ctypes\ndef load(name):\n    return ctypes.CDLL(name)\n"


@pytest.fixture
def site_with(lab):
    def make(files):
        [wheel] = wheels_at(str(lab.wheel(Package("pkg", {"pkg/__init__.py": "", **files}))))
        return WheelSite([Archive(wheel)], Site([]))

    return make


def selection_in(site):
    return ModuleSelection(site.distributions["pkg"], Modules(site))


def test_the_quick_search_misses_no_word():
    for word in (*loading_words.LOADERS, *loading_words.OPENERS, *loading_words.GLOBAL_FLAGS):
        assert word in loading_words.words_in(word)
    assert not loading_words.words_in(b"BUILD_ALL = Library(libraries)")


def test_analyses_share_a_module_but_not_the_choice_of_its_file(site_with):
    site = site_with({"pkg/ext.py": "", "pkg/ext.cpython-312-x.so": b""})
    for_any_python = Modules(site)
    for_another_python = Modules(site, [".cpython-311-x.so"])
    assert for_any_python.get("pkg") is for_another_python.get("pkg")
    assert for_any_python.get("pkg.ext").file == "pkg/ext.cpython-312-x.so"
    assert for_another_python.get("pkg.ext").file == "pkg/ext.py"


@pytest.mark.parametrize(
    ("code", "takes_part"),
    [
        ("load('z')", True),
        ("functools.partial(load, 'z')", True),
        ("from .loader import load as fetch\nfetch('z')", True),
        ("def outer():\n    inner()\ndef inner():\n    load('z')\nouter()", True),
        ("class Library:\n    handle = load('z')", True),
        ("def pick():\n    from . import other\nback_end = pick()", True),
        ("def later():\n    load('z')", False),
        ("reload('z')\nprint(loads)", False),
        ('def f():\n    """Is "like" load(name)."""\nf()', False),
    ],
)
def test_a_module_takes_part_if_its_import_uses_a_loader(site_with, code, takes_part):
    site = site_with(
        {"pkg/loader.py": LOADER, "pkg/user.py": f"from .loader import load\n{code}\n"}
    )
    selection = selection_in(site)
    assert selection.takes_part(selection.own("pkg.user")) is takes_part


@pytest.mark.parametrize(
    ("files", "may_ask"),
    [
        ({"pkg/loader.py": LOADER}, False),
        ({"pkg/names.py": "NAME = 'libz.so.1'"}, False),
        ({"pkg/loader.py": LOADER, "pkg/names.py": "NAME = 'libz.so.1'"}, True),
        ({"pkg/loader.py": "ffi.dlopen( 'z')"}, True),
    ],
)
def test_a_library_may_be_named_far_from_the_code_that_opens_it(site_with, files, may_ask):
    assert selection_in(site_with(files)).may_ask_system() is may_ask
