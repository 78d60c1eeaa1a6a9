"""The policy and the SBOM on real wheels. Run by `nox -s sboms`; it downloads the wheels.

cve-bin-tool must be installed for the Python that CVE_BIN_TOOL_PYTHON names, or else for this one.
Only its SBOM reader runs, so it fetches no database. syft and jq must be on PATH.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.support import readers
from tests.support.downloads import download_wheel

#: Its arguments are the SBOM, and the ``vendor:product`` pairs that the database is to know.
READER = """
import json, sys
from cve_bin_tool.sbom_manager.parse import SBOMParse

reader = SBOMParse(sys.argv[1], "cyclonedx")
database = reader.cvedb
database.cachedir.mkdir(parents=True, exist_ok=True)
database.init_database()
cursor = database.db_open_and_get_cursor()
for pair in sys.argv[2:]:
    row = (*pair.split(":"), database.sources[0].source_name)
    cursor.execute("INSERT INTO cve_range (vendor, product, data_source) VALUES (?, ?, ?)", row)
database.connection.commit()
database.db_close()
print(json.dumps([[each.vendor, each.product, each.version] for each in reader.parse_sbom()]))
"""
#: The filter that docs/inventory.md shows.
FILTER = "del(.components[] | select(.cpe) | .purl)"
OPENCV, PSYCOPG = "opencv-python-headless==4.11.0.86", "psycopg-binary==3.3.11"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    def download(requirement):
        folder = tmp_path_factory.getbasetemp() / requirement
        return download_wheel(requirement, "manylinux2014_x86_64", "3.11", folder)

    return download


def test_the_sbom_of_psycopg_binary(wheel, cli):
    bom, needs = readers.cyclonedx(cli("scan", wheel(PSYCOPG), "--format=cyclonedx").out)
    [krb5] = (each for each in bom["components"] if each["name"] == "krb5")
    [sasl] = (each for each in bom["components"] if each["name"] == "cyrus-sasl")

    assert sasl["version"] == "2.1.26"
    assert sasl["purl"] == "pkg:rpm/centos/cyrus-sasl-lib@2.1.26-24.el7_9"
    assert {"krb5", "openldap", "openssl"} <= {each["name"] for each in needs["libpq"]}
    files = [each["value"] for each in krb5["properties"] if each["name"] == "wheelguard:file"]
    with zipfile.ZipFile(wheel(PSYCOPG)) as archive:
        hashes = [hashlib.sha256(archive.read(file)).hexdigest() for file in files]
    assert (len(hashes), hashes) == (4, [each["content"] for each in krb5["hashes"]])


@pytest.fixture(
    params=[
        (PSYCOPG, [["openssl", "openssl", "3.5.10"]]),
        (OPENCV, [["openssl", "openssl", "1.1.1w"], ["libpng", "libpng", "1.6.44"]]),
        ("lxml==5.3.0", [["zlib", "zlib", "1.3.1"]]),
    ],
    ids=lambda param: param[0],
)
def expected(request, wheel, cli):
    """Write a wheel's SBOM, and return the vendor, product and version of some libraries."""
    requirement, rows = request.param
    cli("scan", wheel(requirement), "--format=cyclonedx", "--output=sbom.cdx.json")
    return rows


def output(*command):
    """Run a tool offline, with a new home for its cache, and read the JSON that it prints."""
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"HOME": home, "SYFT_CHECK_FOR_APP_UPDATE": "false"}
        env.pop("XDG_CACHE_HOME", None)
        return json.loads(subprocess.check_output(command, env=env))


def like(expected, rows):
    return [row for _, product, _ in expected for row in rows if row[1] == product]


def test_syft_reads_vendor_product_and_version(expected):
    read = output("syft", "convert", "--quiet", "sbom.cdx.json", "--output=syft-json")
    rows = [cpe["cpe"].split(":")[3:6] for each in read["artifacts"] for cpe in each["cpes"]]
    assert like(expected, rows) == expected


def test_cve_bin_tool_reads_vendor_product_and_version(expected):
    def read(*arguments):
        python = os.environ.get("CVE_BIN_TOOL_PYTHON", sys.executable)
        return like(expected, output(python, "-c", READER, *arguments))

    # Beside a purl it ignores the CPE name, and looks for the vendor in its database.
    assert read("sbom.cdx.json") == [["UNKNOWN", *row[1:]] for row in expected]
    assert read("sbom.cdx.json", *(":".join(row[:2]) for row in expected)) == expected
    Path("cpe.cdx.json").write_text(json.dumps(output("jq", FILTER, "sbom.cdx.json")))
    assert read("cpe.cdx.json") == expected


def test_deny_stops_opencv(wheel, reported):
    plain = reported("scan", wheel(OPENCV))
    assert plain.status == 0
    assert "openssl" in [each["library"] for each in plain.findings("note", "outdated-library")]

    Path("pyproject.toml").write_text('[tool.wheelguard]\ndeny = ["openssl<3"]\n')
    denied = reported("scan", wheel(OPENCV))
    assert (denied.status, denied.errors) == (1, ["denied-library"])
