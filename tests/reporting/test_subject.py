"""A report on one wheel is for its publisher, and its SBOM describes that wheel."""

import dataclasses
import hashlib

import pytest

from tests.support import readers
from tests.support.lab import TAG, Package
from tests.support.roots import GlibcRoot
from tests.support.specimens import split_pair, tally, with_libraries
from wheelguard.model import Distribution, Finding, Fix, Host, Report
from wheelguard.reporting.subject import with_subject

FOR_USERS = Fix("reorder", "user", "import new before old", status="verified")
FOR_OLD = Fix("load-local", "publisher", "use RTLD_LOCAL", distribution="old")
FOR_NEW = Fix("rebuild", "publisher", "hide zlib", distribution="new")
FAILED_FOR_NEW = dataclasses.replace(FOR_NEW, status="failed")


def error(*fixes):
    return Finding("id", "split-library", "error", "proven", "", ("old", "new"), fixes=fixes)


def report_of(*findings, requires=()):
    dists = (Distribution("old", "1"), Distribution("new", "1", requires=requires))
    return Report("conflicts", Host("python", "3", "glibc", "x86_64"), dists, findings)


@pytest.mark.parametrize(
    ("given", "requires", "own", "first"),
    [
        (["new"], (), FOR_NEW, FOR_NEW),
        (["new", "old"], ("old",), FOR_NEW, FOR_NEW),
        (["new", "old"], (), FOR_NEW, FOR_USERS),
        (["new"], (), FAILED_FOR_NEW, FOR_USERS),
        (["new"], (), FOR_OLD, FOR_USERS),
        ([], (), FOR_NEW, FOR_USERS),
    ],
    ids=["one wheel", "with a dependency", "application", "failed", "victim", "installed"],
)
def test_whose_fix_comes_first(given, requires, own, first):
    report = with_subject(report_of(error(FOR_USERS, FOR_OLD, own), requires=requires), given)
    assert report.findings[0].fixes[0] == first


def test_an_error_that_the_publisher_can_fix_comes_first():
    report = with_subject(report_of(error(FOR_USERS), error(FOR_USERS, FOR_NEW)), ["new"])
    assert [finding.fixes[0] for finding in report.findings] == [FOR_NEW, FOR_USERS]


def test_check_advises_the_publisher_also_in_a_saved_report(lab, cli):
    old, new = (lab.wheel(package) for package in split_pair(lab))
    cli("check", old, "new", "--with", new, "--format=json", "--output=saved.json")
    for name in ("text", "html"):
        assert "What to do: in old, " in cli("report", "saved.json", "--format", name).out

    bom, _ = readers.cyclonedx(cli("report", "saved.json", "--format=cyclonedx").out)
    [digest] = bom["metadata"]["component"]["hashes"]
    assert digest["content"] == hashlib.sha256(old.read_bytes()).hexdigest()


def test_with_a_root_the_install_line_stays_first(lab, scan):
    needed = lab.compile("libsndfile.so.1", "int sf_open;")
    package = lab.native("mine", "int mine;", flags=[needed])
    [alone] = scan(package).findings("error")
    [deployed] = scan(package, options=["--root", GlibcRoot(lab)]).findings("error")
    assert alone["fixes"][0]["audience"] == "publisher"
    assert deployed["fixes"][0]["kind"] == "system-package"


def bill(cli, *arguments):
    return readers.cyclonedx(cli("scan", *arguments, "--format=cyclonedx").out)[0]


def depends_on(bom, component):
    [entry] = [entry for entry in bom["dependencies"] if entry["ref"] == component["bom-ref"]]
    return set(entry["dependsOn"])


def test_one_wheel_is_the_subject_and_stays_a_component(lab, cli):
    wheel = lab.wheel(with_libraries(lab, zlib="1.3.1"))
    bom = bill(cli, wheel)
    subject = bom["metadata"]["component"]
    assert subject["purl"] == f"pkg:pypi/kit@1.0?file_name={wheel.name}"
    assert subject["hashes"][0]["content"] == hashlib.sha256(wheel.read_bytes()).hexdigest()
    assert depends_on(bom, subject) >= {subject["purl"], "pkg:generic/zlib@1.3.1"}
    assert depends_on(bom, subject) <= {component["bom-ref"] for component in bom["components"]}


def test_several_wheels_have_a_subject_only_if_they_are_one_release(lab, cli):
    package = tally(lab, "kit", 1)
    wheels = [lab.wheel(package), lab.wheel(package, tag=f"1-{TAG}")]
    bom = bill(cli, *wheels)
    subject = bom["metadata"]["component"]
    assert (subject["purl"], subject.get("hashes")) == ("pkg:pypi/kit@1.0", None)
    assert depends_on(bom, subject) >= {f"pkg:pypi/kit@1.0?file_name={w.name}" for w in wheels}

    for other in (dataclasses.replace(package, version="2.0"), tally(lab, "other", 1)):
        assert "component" not in bill(cli, wheels[0], lab.wheel(other))["metadata"]
    assert "component" not in bill(cli, "--python", lab.environment(package))["metadata"]


CLASSIFIER = "Classifier: License :: OSI Approved :: "


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("License: BSD\nLicense-Expression: MIT OR Zlib", {"expression": "MIT OR Zlib"}),
        (f"License: Apache-2.0\n{CLASSIFIER}MIT License", {"license": {"id": "Apache-2.0"}}),
        ("License: BSD", {"license": {"name": "BSD"}}),
        ("License: MIT/X11", {"license": {"name": "MIT/X11"}}),
        (f"License: A long\n  text\n{CLASSIFIER}MIT License", {"license": {"id": "MIT"}}),
        (f"License: LICENSE.txt\n{CLASSIFIER}BSD License", {"license": {"name": "BSD License"}}),
        ("License: UNKNOWN", None),
    ],
)
def test_the_licence_is_what_the_metadata_states(lab, cli, fields, expected):
    metadata = f"Metadata-Version: 2.4\nName: kit\nVersion: 1.0\n{fields}\n\nLicense: GPL-3.0"
    wheel = lab.wheel(Package("kit", {"kit/__init__.py": "", "INFO/METADATA": metadata}))
    cli("scan", wheel, "--format=json", "--output=saved.json")
    bom, _ = readers.cyclonedx(cli("report", "saved.json", "--format=cyclonedx").out)
    assert bom["metadata"]["component"].get("licenses", [None]) == [expected]
