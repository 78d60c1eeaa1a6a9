"""A static libstdc++ takes facets from the system's. How a package uses them decides the risk."""

import subprocess

import pytest

from tests.support.lab import needs_cxx

pytestmark = needs_cxx

CARRIER = '#include <iostream>\nextern "C" void greet() { std::cout << "hello"; }'
#: A regular expression does this as it is compiled.
COLLATES = """
    #include <locale>
    extern "C" int work() {
        return std::use_facet<std::collate<char>>(std::locale()).hash("a", "a") == 0;
    }
"""
#: Like {fmt}, this looks a facet up only for a format that hardly any caller asks for.
FORMATS = """
    #include <locale>
    extern "C" int format(int localised) {
        return localised ? std::use_facet<std::numpunct<char>>(std::locale()).decimal_point() : '.';
    }
    extern "C" int work() { return format(0) == '.'; }
"""
PRINTS = """
    #include <sstream>
    extern "C" int work() { std::ostringstream out; out << 42; return out.str() == "42"; }
"""
COPIES_TEXT = """
    #include <sstream>
    extern "C" int work() { std::ostringstream out; out << "42"; return out.str() == "42"; }
"""


@pytest.mark.parametrize(
    ("source", "outcome", "expected"),
    [
        pytest.param(COLLATES, "dies", ["error"], id="collates"),
        pytest.param(FORMATS, "works", ["warning"], id="formats"),
        pytest.param(PRINTS, "is wrong", ["warning"], id="prints", marks=pytest.mark.slow),
        pytest.param(COPIES_TEXT, "works", [], id="copies text", marks=pytest.mark.slow),
    ],
)
def test_only_a_use_that_throws_is_an_error(lab, reported, source, outcome, expected):
    found = subprocess.run(["c++", "-print-file-name=libstdc++.a"], capture_output=True, check=True)
    if b"/" not in found.stdout:
        pytest.skip("needs a static libstdc++")
    carrier = lab.native("carrier", CARRIER, flags=["-static-libstdc++"], compiler="c++")
    environment = lab.environment(carrier, lab.native("user", source, compiler="c++"))

    findings = reported("scan", environment).findings(rule="unique-symbol")
    in_this_order = [finding for finding in findings if ["carrier", "user"] in finding["orders"]]
    assert [finding["severity"] for finding in in_this_order] == expected

    program = "import carrier, user; raise SystemExit(0 if user.lib.work() else 3)"
    run = subprocess.run([environment / "bin/python", "-c", program], check=False)
    seen = {0: "works", 3: "is wrong"}.get(run.returncode, "dies")
    if seen == "works" and outcome != "works":
        pytest.skip("this release of libstdc++ loses no facet")
    assert seen == outcome
