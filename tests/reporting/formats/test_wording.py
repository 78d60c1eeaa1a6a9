"""The counts in a finding add up, no list repeats a name, and every party has a fitting name."""

import dataclasses
import re

import pytest

from tests.support.html_reports import conflict
from tests.support.lab import Package, opens
from tests.support.specimens import LIBRARY
from wheelguard.environment.distribution import Dist
from wheelguard.model import Apply, Fix, from_document
from wheelguard.reporting.formats import document, html, terminal, text
from wheelguard.rules import fixes
from wheelguard.rules.names import symbol_listing
from wheelguard.text.prose import listing

OVERLOADS = ["_ZN3kit3addEi", "_ZN3kit3addEl", "_ZN3kit3addEd"]


def total(names):
    """How many things a list such as `a, b and 3 more` stands for."""
    parts = re.split(", | and ", names)
    assert len(parts) == len(set(parts))
    return sum(int(part.split()[0]) if part.endswith(" more") else 1 for part in parts)


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        ([], ""),
        (["inflate", OVERLOADS[0]], "inflate and kit::add"),
        (OVERLOADS, "kit::add and 2 more"),
        ([*OVERLOADS, "inflate", "deflate"], "kit::add, inflate and 3 more"),
        ([f"f{number}" for number in range(100)], "f0, f1 and 98 more"),
    ],
)
def test_a_list_of_symbols_has_each_name_once(symbols, expected):
    assert symbol_listing(symbols, 3) == expected


@pytest.mark.parametrize("most", [2, 3, 4])
@pytest.mark.parametrize("names", ["a", "ab", "aa", "aba", "abc", "abcd", "aabbccdd", "abcdefg"])
def test_a_list_adds_up_to_its_count(names, most):
    assert total(listing(list(names), most)) == len(names)


@pytest.mark.parametrize(
    ("rule", "release", "counts"), [("split-library", 2, [4, 1]), ("interposed-library", 1, [4])]
)
def test_the_message_counts_the_references_of_all_files(lab, scan, rule, release, counts):
    def package(name, release, mode, *users):
        library = lab.compile(f"libtally-{name}.so.1", LIBRARY, f"-DRELEASE={release}")
        files = {f"{name}/{library.name}": library, f"{name}/__init__.py": ""}
        for number, symbols in enumerate(users):
            source = f"void {', '.join(f'{symbol}()' for symbol in symbols)};"
            source += f"void *{name}{number}[] = {{{', '.join(symbols)}}};"
            file = lab.compile(f"lib{name}{number}.so", source, library, "-Wl,-rpath,$ORIGIN")
            files[f"{name}/{file.name}"] = file
            files[f"{name}/__init__.py"] += opens(file.name, mode)
        return Package(name, files)

    first = ["tally_new", "tally_add"]
    if release == 2:
        first.append("tally_reset")
    result = scan(
        package("old", 1, "RTLD_GLOBAL", ["tally_new"]),
        package("new", release, "RTLD_LOCAL", first, ["tally_new", "tally_total", "tally_free"]),
    )

    [finding] = result.findings(rule=rule)
    assert [len(copy["symbols"]) for copy in finding["copies"] if copy["symbols"]] == counts
    assert "binds 4 references" in finding["message"]
    assert list(map(total, re.findall(r"\((tally_[^)]*)\)", finding["message"]))) == counts
    assert "4 references redirected" in html.render(from_document(result.report))


def test_no_pin_names_the_users_own_module():
    mine = Dist("mine", "", "/", (), kind="user")
    theirs = Dist("theirs", "1.0", "/", ())

    assert list(fixes.pin([mine], "all is well")) == []
    [fix] = fixes.pin([mine, theirs], "all is well")
    assert fix.advice() == "pin theirs to another release, so that all is well"


def test_an_empty_version_leaves_no_gap():
    report = conflict(2)
    dists = tuple(dataclasses.replace(dist, version="") for dist in report.distributions)
    report = dataclasses.replace(report, distributions=dists)

    assert " in old and new\n" in terminal.to_string(text.render(report))
    assert all("in old and new" in document(report, name) for name in ("markdown", "html"))


def test_a_fix_with_variables_can_be_a_key():
    fix = Fix.of("preload", "preload zlib", apply=Apply(("old",), {"LD_PRELOAD": "libz.so.1"}))

    assert dataclasses.replace(fix) in {fix: None}
