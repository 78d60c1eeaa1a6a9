"""One analysis says which exports are needed, for a version script and for a repair."""

import pytest

from wheelguard.environment.archive import Archive
from wheelguard.environment.site import Site
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.environment.wheels import wheels_at
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.rules.exports.needed_exports import Concealment, ExportUsers
from wheelguard.rules.exports.reasons import Reason

CORE = """
    int for_sibling(void) { return 1; }
    int by_ctypes, in_header, mine_open, unused;
    int getloadavg(double *loads, int count) { return 0; }
"""
SIBLING = "int for_sibling(void); int run(void) { return for_sibling(); }"


@pytest.fixture
def reasons(lab):
    """Return the reasons for each needed export of a project's own library."""
    core = lab.compile("libmine_core.so", CORE)
    package = lab.native("mine", "", then="lib.by_ctypes")
    package.files["mine/libmine_core.so"] = core
    package.files["mine/libmine.so"] = lab.compile(
        "libmine.so", SIBLING, core, "-Wl,-rpath,$ORIGIN"
    )
    package.files["mine/include/core.h"] = "extern int in_header;"
    [wheel] = wheels_at(str(lab.wheel(package)))
    site = WheelSite([Archive(wheel)], Site([]))

    def analyse(concealment):
        users = ExportUsers(site.distributions["mine"], GlibcSearch(Catalog(site)), concealment)
        [file] = [file for file in users.evidence.files if file.name == "libmine_core.so"]
        needed = users.needs(file)
        assert needed.is_complete
        return {
            name: {reason for reason in Reason if name in needed.by_reason[reason]}
            for name in needed.names
        }

    return analyse


@pytest.mark.parametrize("concealment", Concealment)
def test_each_needed_export_has_its_reason(reasons, concealment):
    found = reasons(concealment)

    assert Reason.PYTHON_LOOKUP in found["by_ctypes"]
    assert Reason.HEADER in found["in_header"]
    assert Reason.PROJECT_NAME in found["mine_open"]
    assert Reason.C_LIBRARY in found["getloadavg"]


def test_a_siblings_reference_prevents_hiding_but_not_renaming(reasons):
    assert reasons(Concealment.HIDE)["for_sibling"] == {Reason.IMPORTED}
    assert "for_sibling" not in reasons(Concealment.RENAME)


def test_only_renaming_keeps_an_export_with_no_known_user(reasons):
    assert "unused" not in reasons(Concealment.HIDE)
    assert reasons(Concealment.RENAME)["unused"] == {Reason.POSSIBLE_API}
