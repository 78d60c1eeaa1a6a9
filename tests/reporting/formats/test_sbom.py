"""The CycloneDX bill of materials."""

import dataclasses
import hashlib
import json

import pytest

from tests.support import readers
from tests.support.lab import record_line
from tests.support.manual import ROOT
from tests.support.specimens import with_libraries
from wheelguard.commands.scan import command as scan
from wheelguard.model import Distribution, Host, Library, Report
from wheelguard.reporting.formats import document

PNG = """
    const char *mine_about = "libpng version 1.6.35";
    int png_create_read_struct(void) { return 0; }
    int png_create_write_struct(void) { return 0; }
"""


def values(component, name):
    return [p["value"] for p in component["properties"] if p["name"] == f"wheelguard:{name}"]


def named(bom, name):
    return [component for component in bom["components"] if component["name"] == name]


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def bill_of(*libraries):
    dists = (Distribution("kit", "1", libraries=libraries),)
    report = Report("clean", Host("python", "3", "glibc", "x86_64"), dists)
    return readers.cyclonedx(document(report, "cyclonedx"))[0]


def test_the_bill_has_static_and_vendored_copies_and_needs(lab, cli):
    vendored = lab.compile("libgauge-0123abcd.so.1", "int gauge;")
    system = lab.compile("libhost.so.3", "int host;")
    packages = [lab.native(name, PNG, vendored, flags=[system]) for name in ("mine", "twin")]
    wheels = [
        lab.wheel(packages[0]),
        lab.wheel(dataclasses.replace(packages[1], requires=["Mine"])),
    ]
    bom, needs = readers.cyclonedx(cli("scan", *wheels, "--format=cyclonedx").out)

    for name in ("mine", "twin"):
        assert {(e["name"], e.get("purl"), *values(e, "linkage")) for e in needs[name]} >= {
            ("libpng", "pkg:generic/libpng@1.6.35", "static", "static"),
            ("libgauge", "pkg:generic/libgauge@1", "vendored"),
            ("libhost.so.3", None, "system"),
        }
    [mine] = named(bom, "mine")
    [png] = named(bom, "libpng")
    assert png["cpe"] == "cpe:2.3:a:libpng:libpng:1.6.35:*:*:*:*:*:*:*"
    assert values(png, "file") == ["mine/libmine.so", "twin/libtwin.so"]
    assert mine["purl"] == f"pkg:pypi/mine@1.0?file_name={wheels[0].name}"
    assert mine["hashes"] == [{"alg": "SHA-256", "content": sha256(wheels[0])}]
    assert mine in needs["twin"]


@pytest.mark.parametrize("command", ["scan", "check"])
def test_a_library_is_one_component_with_true_hashes_and_edges(lab, cli, command):
    package = with_libraries(lab, zlib="1.3.1", openssl="3.5.0")
    files = [f"kit.libs/lib{name}-0123abcd.so.1" for name in ("crypto", "ssl")]
    package.omits = files
    package.lies = [record_line(file, b"other") for file in files]
    job = [command, "kit", "--python", lab.environment(package)]
    cli(*job)  # it caches a report without hashes
    bom, needs = readers.cyclonedx(cli(*job, "--format=cyclonedx").out)

    [openssl] = named(bom, "openssl")
    assert (values(openssl, "file"), values(openssl, "exported")) == (files, ["true", "true"])
    assert [digest["content"] for digest in openssl["hashes"]] == values(openssl, "sha256")
    assert values(openssl, "sha256") == [sha256(package.files[file]) for file in files]
    assert openssl["licenses"] == [{"license": {"id": "Apache-2.0"}}]
    assert [needed["name"] for needed in needs["openssl"] if "version" in needed] == ["zlib"]

    cli(*job, "--format=json", "--output=saved.json")
    again = json.loads(cli("report", "saved.json", "--format=cyclonedx").out)
    assert (again["components"], again["dependencies"]) == (bom["components"], bom["dependencies"])


def test_a_plain_scan_hashes_nothing(lab):
    wheel = lab.wheel(with_libraries(lab, zlib="1.3.1"))
    [dist] = scan.scan(scan.ScanOptions([str(wheel)])).distributions
    assert {dist.sha256, *(library.sha256 for library in dist.libraries)} == {None}


def test_a_distributions_build_keeps_its_purl_and_stays_apart():
    purl = "pkg:deb/debian/zlib1g@1:1.2.13.dfsg-1"
    own = Library("zlib", "1.2.13", "vendored", exported=True, file="a.so")
    bom = bill_of(own, dataclasses.replace(own, purl=purl), dataclasses.replace(own, purl="?"))
    assert [component["purl"] for component in named(bom, "zlib")] == [
        "pkg:generic/zlib@1.2.13",
        purl,
    ]


@pytest.mark.parametrize(
    ("license", "expected"),
    [
        ("mit", {"license": {"id": "MIT"}}),
        ("FTL OR GPL-2.0-or-later", {"expression": "FTL OR GPL-2.0-or-later"}),
        ("see the file", {"license": {"name": "see the file"}}),
        ("Custom", {"license": {"name": "Custom"}}),
    ],
)
def test_any_licence_is_valid(license, expected):
    bom = bill_of(Library("part", "1", "static", exported=False, file="a.so", license=license))
    assert named(bom, "part")[0]["licenses"] == [expected]


def test_a_report_of_the_first_release_gives_a_valid_bill(cli):
    saved = ROOT / "tests/format1" / "report.json"
    bom, _ = readers.cyclonedx(cli("report", saved, "--format=cyclonedx").out)
    assert values(named(bom, "libtally")[0], "linkage") == ["vendored"]
