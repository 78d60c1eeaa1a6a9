"""The policy for what a distribution bundles: outdated-library, unlisted-license and deny."""

import dataclasses
import json
from pathlib import Path

import pytest

from tests.support.guards import unpack_guard
from tests.support.lab import site_packages
from tests.support.specimens import with_libraries
from wheelguard.guard.record import GuardFix
from wheelguard.inventory import license_notices
from wheelguard.inventory.signature import signatures
from wheelguard.model import Distribution, Host, Library, Report
from wheelguard.reporting.acceptance import accept
from wheelguard.reporting.formats.bundled import InventoryEntry
from wheelguard.reporting.policy import denials
from wheelguard.reporting.policy.findings import with_denied, with_policy_notes
from wheelguard.reporting.settings import Ignore
from wheelguard.text import licenses

OPENSSL = Library(
    "openssl", "1.1.1w", "vendored", exported=True, file="kit.libs/libssl-0123abcd.so.1.1"
)


def configure(*deny, rest=""):
    Path("pyproject.toml").write_text(f"[tool.wheelguard]\ndeny = {json.dumps(deny)}\n{rest}")


def report_of(*libraries, **fields):
    dist = Distribution("kit", "1.0", libraries=libraries, **fields)
    return Report("clean", Host("python", "3", "glibc", "x86_64"), (dist,))


def wheel_with_openssl(platform, version):
    library = dataclasses.replace(OPENSSL, version=version)
    return Distribution("kit", "1", wheel=f"kit-1-py3-none-{platform}.whl", libraries=(library,))


def judged(deny, **fields):
    report = report_of(dataclasses.replace(OPENSSL, **fields))
    return with_denied(report, list(map(denials.parse, deny)))


def test_an_ended_line_is_a_note_until_it_is_denied(lab, cli, reported):
    wheel = lab.wheel(with_libraries(lab, openssl="1.1.1w"))
    plain = reported("scan", wheel)
    [note] = plain.findings("note", "outdated-library")
    assert plain.status == 0
    assert "2023-09-11 (source: https://" in note["message"]
    assert "backported" not in note["message"]
    assert "kB, ended 2023-09-11)" in cli("scan", wheel).out
    Path("saved.json").write_text(json.dumps(plain.report))

    configure("openssl<3")
    for command in (["scan", wheel], ["report", "saved.json"]):  # this scan is cached
        result = reported(*command)
        assert (result.status, result.errors) == (1, ["denied-library"])
    Path("known.json").write_text(json.dumps(result.report))
    assert reported("report", "known.json")["findings"] == result["findings"]
    assert cli("scan", wheel, "--baseline=known.json").status == 0
    assert cli("scan", wheel, "--baseline=saved.json").status == 1

    ignore = "[[tool.wheelguard.ignore]]\nrule='denied-library'\nlibrary='openssl'\nreason='Soon.'"
    configure("openssl<3", rest=ignore)
    assert cli("scan", wheel).status == 0


def test_each_version_in_a_release_is_told_with_its_platform():
    wheels = (
        wheel_with_openssl("linux_i686", "1.1.1w"),
        wheel_with_openssl("linux_x86_64", "1.0.2"),
    )
    report = dataclasses.replace(report_of(), distributions=wheels)
    [error] = with_denied(report, [denials.parse("openssl<3")]).findings
    assert "In linux_x86_64, kit bundles openssl 1.0.2, which is denied." in error.message


def test_a_previous_wheel_accepts_only_what_it_bundled(lab, cli):
    new, old, clean = (
        lab.wheel(with_libraries(lab, openssl=version)) for version in ("1.1.1w", "1.1.1k", "3.5.0")
    )
    configure("openssl<3")
    assert [cli("scan", new, "--baseline", wheel).status for wheel in (old, clean)] == [0, 1]


def test_deny_holds_for_an_unnamed_package_under_check_and_beside_a_guard(lab, reported):
    package = with_libraries(lab, openssl="1.1.1w")
    configure("openssl")
    python = lab.environment(package)
    assert reported("check", "kit", "--python", python).errors == ["denied-library"]
    found = reported("scan", "--python", python)["findings"]

    ids = tuple(finding["id"] for finding in found)
    unpack_guard(lab, GuardFix("a fix", (), ids, {}, True, ids), site_packages(python))
    result = reported("scan", "--python", python)
    assert result.status == 1
    assert {(finding["rule"], finding["accepted"]) for finding in result["findings"]} == {
        ("denied-library", ""),
        ("outdated-library", ""),
        ("unlisted-license", ""),
    }


def test_deny_covers_what_a_target_loads_but_no_popular_neighbour():
    deny = [denials.parse("openssl")]
    assert not with_denied(report_of(OPENSSL, target=False), deny).ok
    assert with_denied(report_of(OPENSSL, target=False, is_neighbour=True), deny).ok


def test_a_line_that_ends_later_is_no_note_and_a_distributions_build_is_named():
    assert not with_policy_notes(
        report_of(dataclasses.replace(OPENSSL, end_of_life="2999-01-01"))
    ).findings
    purl = "pkg:rpm/almalinux/openssl-libs@1.1.1k-12.el8"
    packaged = dataclasses.replace(OPENSSL, end_of_life="2023-09-11", purl=purl)
    [note] = with_policy_notes(report_of(packaged)).findings
    assert f"({purl}), which may carry backported fixes" in note.message


@pytest.mark.parametrize(
    ("entry", "denied", "allowed"),
    [
        ("OpenSSL < 3", "1.1.1w 1.0.2zf 0.9.8", "3.0.0 3.0.0-beta1 3.0rc1 10.1"),
        ("openssl<1.1.1w", "1.1.1 1.1.1k 1.0.2zf", "1.1.1w 1.1.1za 3.0.0"),
        ("openssl>=1.1.1", "1.1.1 1.1.1a 1.1.1b", "1.1.0l"),
        ("openssl>1.1.1a", "1.1.1b 3.0.0", "1.1.1 1.1.1a"),
        ("openssl==1.1.1", "1.1.1 1.1.1w", "1.1.0"),
        ("openssl==1.1.*,!=1.1.1w", "1.1.0 1.1.1v", "1.1.1w 1.0.2"),
        ("openssl~=3.1", "3.1.0 3.6.2", "3.0.9 4.0"),
        ("libssl<3", "1.1.1w", "3.5.0"),
    ],
)
def test_versions(entry, denied, allowed):
    versions = [*denied.split(), *allowed.split()]
    assert [
        version for version in versions if not judged([entry], version=version).ok
    ] == denied.split()


@pytest.mark.parametrize("version", [None, "N-1234-gabcdef"])
def test_an_unknown_version_is_a_warning_only_if_it_would_decide(version):
    [undecided] = judged(["openssl<3"], version=version).findings
    [denied] = judged(["openssl"], version=version).findings
    assert undecided.severity == "warning"
    assert denied.severity == "error"


def test_neither_the_systems_copy_nor_a_crate_of_a_similar_name_is_denied():
    assert judged(["openssl"], linkage="system").ok
    crate = {"name": "png", "purl": "pkg:cargo/png@0.17.0", "linkage": "static", "exported": False}
    assert [judged([name], **crate).ok for name in ("libpng", "png")] == [True, False]


@pytest.mark.parametrize(
    ("ids", "expression", "is_denied"),
    [
        ("gpl-2.0", "GPL-2.0-or-later", True),
        ("GPL-2.0-only", "GPL-2.0+", True),
        ("GPL-2.0-only", "GPL-3.0-only", False),
        ("GPL-2.0-or-later", "GPL-3.0-only", True),
        ("GPL-3.0-or-later", "GPL-2.0-or-later", False),
        ("GPL-2.0-or-later", "LGPL-2.1-or-later", False),
        ("BSD-2-Clause", "BSD-3-Clause", False),
        ("GPL-2.0", "MIT AND (Zlib AND GPL-2.0-only)", True),
        ("GPL-2.0", "BSD-3-Clause OR GPL-2.0-only", False),
        ("GPL-2.0,LGPL-3.0", "LGPL-3.0-or-later OR GPL-2.0-or-later", True),
        ("MIT", "MIT/Apache-2.0", False),
        ("GPL-3.0", "GPL-3.0-or-later WITH GCC-exception-3.1", False),
        ("GPL-3.0 with gcc-exception-3.1", "GPL-3.0-or-later WITH GCC-exception-3.1", True),
    ],
)
def test_licences(ids, expression, is_denied):
    report = judged([f"license:{name}" for name in ids.split(",")], license=expression)
    assert (report.ok, report.untested) == (not is_denied, ())


@pytest.mark.parametrize("expression", [None, "(", "()", "MIT AND", "see the file", "A WITH"])
def test_an_unknown_licence_is_not_tested(expression):
    report = judged(["license:MIT"], license=expression)
    assert (report.findings, len(report.untested)) == ((), 1)


def test_copyleft_is_a_licence_that_leaves_no_choice():
    expressions = ["LGPL-2.1-only", "MIT AND MPL-2.0", "FTL OR GPL-2.0-or-later", "MIT", None]
    assert list(map(licenses.is_copyleft, expressions)) == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("", "neither a library nor a licence"),
        ("openssl 3", "neither a library nor a licence"),
        ("openssl=3", "'=3' is not a version specifier"),
        ("openssl<", "'<' is not a version specifier"),
        ("openssl<1.*", "is not a version specifier"),
        ("GPL-3.0-only", '"license:GPL-3.0-only"'),
        ("license:", "one SPDX id"),
        ("license:MIT OR Zlib", "one SPDX id"),
        ("license:GPLv3", "Did you mean GPL-3.0-or-later?"),
        ("license:GPL", "Did you mean GPL-1.0-or-later?"),
        ("license:Apache2.0", "Did you mean Apache-2.0?"),
    ],
)
def test_an_invalid_entry_is_refused(cli, entry, words):
    configure(entry)
    result = cli("scan")
    assert result.status == 2
    assert "tool.wheelguard.deny" in result.err
    assert words in result.err


def test_a_likely_typo_counts_as_not_tested():
    [doubt] = judged(["opensll<3"]).untested
    assert doubt.endswith("Did you mean openssl?")
    assert judged(["x264"]).notes == ()
    rare = judged(["libquux"])
    assert (len(rare.notes), rare.untested) == (1, ())


def test_the_names_under_which_a_library_is_listed(lab, reported):
    base = with_libraries(lab, zlib="1.3.1")
    metadata = "Metadata-Version: 2.1\nName: kit\nVersion: 1.0\n\n"
    cases = [
        ({}, False),
        ({"INFO/LICENSE": "Uses ZLib 1.3."}, True),
        ({"INFO/licenses/deps/a.txt": "libz.so.1\r\n".encode("utf-16")}, True),
        ({"INFO/licenses/LICENSE.zlib": "As is."}, True),
        ({"kit/ThirdPartyNotices.txt": "(C) Jean-loup\nGailly"}, True),
        ({"INFO/METADATA": metadata + "Built with zlib."}, True),
        ({"INFO/LICENSE": "libzmq and pyzlibrary"}, False),
        ({"INFO/sboms/a.json": '{"name": "zlib"}', "kit/license.py": "import zlib"}, False),
    ]
    packages = [
        dataclasses.replace(base, files=base.files | files, version=str(number))
        for number, (files, _) in enumerate(cases)
    ]
    result = reported("scan", *map(lab.wheel, packages))
    listed = [d["libraries"][0]["is_listed"] for d in result["distributions"]]
    assert listed == [expected for _, expected in cases]
    [note] = result.findings("note", "unlisted-license")
    assert (note["library"], len(note["wheels"])) == ("zlib", 3)


def test_a_licence_file_that_is_added_to_an_environment_is_seen(lab, reported):
    python = lab.environment(with_libraries(lab, zlib="1.3.1"))
    assert reported("scan", "--python", python).findings(rule="unlisted-license")
    (next(python.rglob("kit-*.dist-info")) / "NOTICE").write_text("zlib")
    assert not reported("scan", "--python", python).findings(rule="unlisted-license")


def test_every_other_name_belongs_to_a_signature():
    assert license_notices._aliases().keys() - signatures().keys() == set()


def test_a_finding_is_new_in_a_wheel_whose_counterpart_did_not_have_it():
    def release(**versions):
        wheels = tuple(
            wheel_with_openssl(f"linux_{machine}", version) for machine, version in versions.items()
        )
        report = dataclasses.replace(report_of(), distributions=wheels)
        return with_denied(report, [denials.parse("openssl<3")])

    baseline = release(x86_64="3.5.4", aarch64="1.1.1k")
    assert accept(release(x86_64="3.5.5", aarch64="1.1.1w"), (), baseline).ok
    assert accept(release(aarch64="1.1.1w"), (), baseline).ok
    assert not accept(release(x86_64="1.1.1s"), (), baseline).ok
    assert not accept(release(x86_64="1.1.1s", aarch64="1.1.1k"), (), baseline).ok


def test_ignoring_an_undecided_copy_does_not_hide_a_denied_one():
    undecided = judged(["openssl<3"], version=None)
    [warning] = undecided.findings
    assert f'id = "{warning.id}"' in warning.message
    ignores = [Ignore("It is 3.5.", warning.id)]
    assert accept(undecided, ignores, None).findings[0].accepted
    assert not accept(judged(["openssl<3"]), ignores, None).ok


@pytest.mark.parametrize(
    ("entry", "fork"), [("libjpeg", "mozjpeg"), ("zlib<1.3", "zlib-ng"), ("brotli", "rust-brotli")]
)
def test_a_fork_of_a_denied_library_gets_a_note(entry, fork):
    report = judged([entry], name=fork, linkage="static")
    assert report.ok
    assert [f'add "{fork}"' in note for note in report.notes] == [True]
    assert not judged([entry, fork], name=fork, linkage="static").notes


def test_an_unlisted_library_of_two_versions_is_told_once():
    copies = (dataclasses.replace(OPENSSL, version=v, is_listed=False) for v in ("3.5.0", "3.5.1"))
    [note] = with_policy_notes(report_of(*copies)).findings
    assert note.message.partition("\n")[0].endswith("none of its licence files names it")


@pytest.mark.parametrize(
    ("license", "linkage", "is_told"),
    [
        ("blessing", "vendored", False),
        ("0BSD", "static", False),
        ("LicenseRef-Public-Domain", "vendored", False),
        ("GPL-3.0-or-later WITH GCC-exception-3.1", "static", False),
        ("GPL-3.0-or-later WITH GCC-exception-3.1", "vendored", True),
    ],
)
def test_a_licence_that_asks_for_nothing_is_not_told(license, linkage, is_told):
    library = Library(
        "kit", None, linkage, exported=False, file="a.so", license=license, is_listed=False
    )
    assert bool(with_policy_notes(report_of(library)).findings) == is_told
    assert bool(InventoryEntry("kit", linkage, [library]).remarks) == is_told


def test_a_valid_expression_has_licences_and_exceptions_in_their_places():
    invalid = ["", "AND", "MIT WITH MIT", "LLVM-exception", "MIT OR", "MIT Zlib", "Mine"]
    valid = ["MIT", "MIT/Zlib", "(MIT OR LicenseRef-x) AND Apache-2.0 WITH LLVM-exception"]
    assert list(filter(licenses.is_valid, invalid + valid)) == valid


def test_a_library_that_gained_a_signature_is_no_change():
    old = Library(
        "libasound", None, "vendored", exported=True, file="kit.libs/libasound-0123abcd.so.2"
    )
    new = dataclasses.replace(old, name="alsa-lib", version="1.2.8")
    assert not accept(report_of(new, platform="linux_x86_64"), (), report_of(old)).changes
