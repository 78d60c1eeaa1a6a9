"""Which packages a line of the user's program leads back to."""

import pytest

from wheelguard.imports.uses import uses

OWN = {"helpers": b"import deeper", "deeper": b"import kit.io", "tools.io": b"from kit import x"}


@pytest.mark.parametrize(
    "source",
    [
        "import kit as k\nassert k.read()",
        "from kit.io import read as r\nassert r()",
        "import kit\nvalue: int = kit.read()\nassert value",
        "import kit\ntotal = 0\ntotal += kit.read()\nassert total",
        "import kit\nfor a, b in kit.rows():\n    assert b",
        "import kit\nwith kit.open() as file:\n    assert file.size",
        "import kit\nif not kit.read():\n    raise ValueError",
        "import kit\nwith kit.open() as file: pass",
        "def work():\n    import kit\n    return kit.read()\nassert work()",
        "import helpers\nassert helpers.read()",
        "from tools import io\nassert io.read()",
    ],
)
def test_the_last_line_leads_to_the_package_and_not_to_a_bystander(source):
    source = f"import bystander\nbystander.start()\n{source}"
    found = uses(source.encode(), source.count("\n") + 1, OWN.get).packages
    assert ("kit" in found, "bystander" in found) == (True, False)


def test_of_a_caller_only_the_arguments_count():
    source = b"import kit, other\nother.check(image=kit.read())"
    assert uses(source, 2, OWN.get, is_call=True).packages == {"kit"}


@pytest.mark.parametrize(
    ("value", "is_tiny"), [("1e-308", True), ("info.tiny", True), ("0.5", False)]
)
def test_numbers_near_the_subnormal_range(value, is_tiny):
    assert uses(f"x = {value}\nassert x / 4".encode(), 2, OWN.get).has_tiny_floats is is_tiny


def test_source_that_does_not_parse_leads_nowhere():
    assert uses(b"import kit\nassert kit ?", 2, OWN.get).packages == set()
