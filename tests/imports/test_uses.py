"""Which packages a line of the user's program leads back to."""

import pytest

from wheelguard.imports.uses import SourceReader

OWN = {"helpers": b"import deeper", "deeper": b"import kit.io", "tools.io": b"from kit import x"}


def reader(source):
    return SourceReader(source.encode(), OWN.get)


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
        "import kit\nread = kit.lib.read\nassert len(read()) == 1",
        "def work():\n    import kit\n    return kit.read()\nassert work()",
        "import helpers\nassert helpers.read()",
        "from tools import io\nassert io.read()",
    ],
)
def test_the_last_line_leads_to_the_package_and_not_to_a_bystander(source):
    source = f"import bystander\nbystander.start()\n{source}"
    found = reader(source).results(source.count("\n") + 1).packages
    assert "kit" in found
    assert "bystander" not in found


@pytest.mark.parametrize(
    "line",
    ["assert kit.__name__ == 'x'", "assert len(kit.names)", "def f():\n import kit\nassert f()"],
)
def test_a_line_that_calls_nothing_of_the_package_uses_no_result(line):
    assert reader(f"import kit\n{line}").results(line.count("\n") + 2).packages == set()


@pytest.mark.parametrize(
    ("span", "packages"),
    [
        (((2, 0), (2, 26)), set()),  # the division
        (((2, 4), (2, 26)), {"other"}),
        (((2, 15), (2, 25)), {"kit"}),
        (None, {"kit", "other"}),
    ],
)
def test_a_span_picks_the_call_that_was_running(span, packages):
    source = "import kit, other\n1 / other.take(kit.read())"
    assert reader(source).callee(2, span).packages == packages


def test_of_a_caller_only_the_arguments_count():
    source = "import kit, other\nother.check(image=kit.read())"
    assert reader(source).arguments(2).packages == {"kit"}


@pytest.mark.parametrize(
    ("value", "is_tiny"), [("1e-308", True), ("info.tiny", True), ("0.5", False)]
)
def test_numbers_near_the_subnormal_range(value, is_tiny):
    assert reader(f"x = {value}\nassert x / 4").results(2).has_tiny_floats is is_tiny


def test_source_that_does_not_parse_leads_nowhere():
    assert reader("import kit\nassert kit() ?").results(2).packages == set()
