"""What a wheel's own SBOMs, Rust's records and a library's other files add to the inventory."""

import hashlib
import json
import subprocess
import zlib

import pytest

from tests.support.lab import Lab, Package, site_packages
from wheelguard.environment.archive import Archive
from wheelguard.environment.site import Site
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.environment.wheels import parse_wheel_path
from wheelguard.inventory import embedded_sboms
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.describe import describe

CARGO = "/build/cargo/registry/src/crates.example-1949cf8c6b5b557f"
SASL = "libsasl2-0123abcd.so.3.0.0"
SASL_RPM = "pkg:rpm/centos/cyrus-sasl-lib@2.1.26-24.el7_9"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Compile a library once for all these tests."""
    lab = Lab(tmp_path_factory.mktemp("libraries"))
    built = {}

    def compiled(name, source="", *linked):
        if (name, source, linked) not in built:
            built[name, source, linked] = lab.compile(name, f"int x;\n{source}", *linked)
        return built[name, source, linked]

    return compiled


def texts(*strings):
    return f"const char *texts[] = {{{', '.join(map(json.dumps, strings))}}};"


def component(purl, **fields):
    name, _, version = purl.rpartition("/")[2].partition("@")
    return {"type": "library", "name": name, "version": version, "purl": purl, **fields}


def from_path(purl, path):
    """A component as auditwheel writes it."""
    return component(purl, **{"bom-ref": f"{purl}#{hashlib.sha256(path.encode()).hexdigest()}"})


def cyclonedx(*components):
    return json.dumps({"bomFormat": "CycloneDX", "components": components})


def package(files, sbom=None):
    members = {"p/__init__.py": ""}
    for file in files:
        folder = "p.libs" if file.name.startswith("lib") else "p"
        members[f"{folder}/{file.name}"] = file
    if sbom is not None:
        members["INFO/sboms/deep/a.json"] = sbom
    return Package("p", members)


@pytest.fixture
def described(lab):
    def run(files, sbom=None):
        site = WheelSite([Archive(parse_wheel_path(lab.wheel(package(files, sbom))))], Site([]))
        return describe(site.distributions["p"], Catalog(site), target=True)

    return run


def rows(dist):
    own = (library for library in dist.libraries if library.linkage != "system")
    return [(library.name, library.version, library.purl) for library in own]


def declared(dist):
    return [(entry.name, entry.version) for entry in dist.declared]


@pytest.mark.parametrize(
    ("purl", "version"),
    [
        (SASL_RPM, "2.1.26"),
        ("pkg:deb/debian/libsasl2-3@1:2.1.28+dfsg-10", "2.1.28"),
        ("pkg:deb/debian/libsasl2-3t64@2.2.0+really2.1.27.dfsg-1+deb12u1", "2.1.27"),
        ("pkg:apk/alpine/cyrus-sasl@2.1.28-r6", "2.1.28"),
        ("pkg:deb/debian/libsasl2-3@2.1.27~rc8-1", None),
        ("pkg:rpm/fedora/cyrus-sasl-lib@2.1.27-0.3rc7.fc29", None),
    ],
)
def test_a_distributions_package_gives_the_release_and_its_purl(build, described, purl, version):
    dist = described([build(SASL)], cyclonedx(component(purl)))

    assert rows(dist) == [("cyrus-sasl", version, purl)]
    cpe = f"cpe:2.3:a:cyrusimap:cyrus-sasl:{version}:*:*:*:*:*:*:*" if version else None
    assert dist.libraries[0].cpe == cpe
    assert declared(dist) == []


def test_the_file_decides_against_the_sbom(build, described):
    sasl = build(SASL, texts("Cyrus SASL", "2.1.28"))
    for entry in component(SASL_RPM), from_path(SASL_RPM, "/lib64/libsasl2.so.3"):
        dist = described([sasl], cyclonedx(entry))

        assert (rows(dist), declared(dist)) == ([("cyrus-sasl", "2.1.28", None)], [])


def test_two_builds_are_told_apart_by_their_former_paths_or_not_at_all(build, described):
    files = [
        build("libgfortran-0123abcd-4567abcd.so.5.0.0"),
        build("libgfortran-89abcdef.so.5.0.0"),
    ]
    purl = "pkg:rpm/almalinux/libgfortran@8.5.0-28.el8"

    exact = described(files, cyclonedx(from_path(purl, "/lib64/libgfortran.so.5.0.0")))
    assert rows(exact) == [("libgfortran", None, None), ("libgfortran", "8.5.0", purl)]
    assert rows(described(files, cyclonedx(component(purl)))) == [("libgfortran", None, None)] * 2


@pytest.mark.parametrize(
    ("file", "package", "version"),
    [
        ("libgomp.so.1", "vendor-sdk", None),
        ("libxcb-util.so.1", "xcb-util", None),
        ("libxcb-shm.so.0", "libxcb", "1.13"),
        ("libunknown.so.2", "anything", "1.13"),
    ],
)
def test_a_package_that_only_holds_a_library_gives_no_version(
    build, described, file, package, version
):
    purl = f"pkg:rpm/almalinux/{package}@1.13-1"
    grafted = build(file.replace(".so", "-0123abcd.so"))

    [(_, *found)] = rows(described([grafted], cyclonedx(from_path(purl, f"/usr/lib64/{file}"))))
    assert found == [version, purl]


def test_linked_files_of_one_library_share_its_version(build, described):
    support = build("libkrb5support-0123abcd.so.0")
    brand = 'char brand[] = "KRB5_BRAND: krb5-1.22.2-final 1.22.2 20260129";'
    main = build("libkrb5-0123abcd.so.3", brand, support)
    gssapi = build("libgssapi_krb5-0123abcd.so.2", "", main)
    stranger = build("libk5crypto-4567abcd.so.3")

    found = described([support, main, gssapi, stranger]).libraries
    assert {library.file.partition("/")[2]: library.version for library in found} == {
        **dict.fromkeys([support.name, main.name, gssapi.name], "1.22.2"),
        stranger.name: None,
    }


def test_linked_files_that_disagree_share_nothing(build, described):
    common = build("libbrotlicommon-0123abcd.so.1")
    users = [
        build("libbrotlidec-0123abcd.so.1.0.9", "", common),
        build("libbrotlienc-0123abcd.so.1.1.0", "", common),
    ]

    assert [row[1] for row in rows(described([common, *users]))] == [None, "1.0.9", "1.1.0"]


def test_only_what_the_files_show_becomes_a_library(build, described):
    source = "void zng_inflateEnd(void) {} void hb_blob_create(void) {}"
    extension = build("ext.so", source, build("libpng16.so.16"))
    sbom = cyclonedx(
        {"name": "HarfBuzz", "version": "14.5.0", "scope": "optional"},
        {"name": "zlib", "version": "2.3.3"},
        {"name": "libpng", "version": "1.6.50"},
        {"name": "libimagequant", "version": "4.4.1", "scope": "optional"},
        {"name": "pybind11", "scope": "excluded", "components": [{"name": "inner"}]},
        {"name": "tables", "type": "data"},
        {"name": "p.ext", "version": "1.0", "purl": "pkg:pypi/p@1.0#ext"},
        {"name": "raqm", "version": "0.11.0", "licenses": [{"license": {"id": "MIT"}}]},
    )
    dist = described([extension], sbom)

    assert rows(dist) == [("harfbuzz", "14.5.0", None), ("zlib-ng", None, None)]
    assert [(entry.name, entry.license) for entry in dist.declared] == [("raqm", "MIT")]


def test_a_binding_or_a_distributions_package_is_not_a_static_copy(build, described):
    extension = build("ext.so", "void ZSTD_decompress(void) {}")
    purls = ["pkg:cargo/zstd@0.13.3", "pkg:pypi/zstd@1.5.7", "pkg:rpm/centos/libzstd@1.4.4-1"]

    dist = described([extension], cyclonedx(*map(component, purls)))
    assert rows(dist) == [("zstd", None, None)]
    assert declared(dist) == [("rust-zstd", "0.13.3"), ("zstd", "1.5.7")]


def test_spdx_as_people_save_it(build, described):
    link = {"referenceType": "purl", "referenceLocator": SASL_RPM}
    document = {
        "spdxVersion": "SPDX-2.3",
        "packages": [
            {"SPDXID": "a", "name": "cyrus-sasl-lib", "externalRefs": [link]},
            {"SPDXID": "b", "name": "cmake", "versionInfo": "4.0"},
            {"name": "fmt", "versionInfo": "11.0", "licenseConcluded": "NOASSERTION"},
            {"name": "P", "versionInfo": "1.0"},
        ],
        "relationships": [{"spdxElementId": "b", "relationshipType": "BUILD_TOOL_OF"}],
    }
    saved = json.dumps(document, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    dist = described([build(SASL)], saved)

    assert rows(dist) == [("cyrus-sasl", "2.1.26", SASL_RPM)]
    assert [(entry.name, entry.license) for entry in dist.declared] == [("fmt", None)]


@pytest.mark.parametrize(
    "sbom",
    [
        b"",
        b"\xff\xfe\xfd",
        "<bom/>",
        "[1]",
        "[" * 100_000,
        '{"components": 1, "packages": [[], null, {"name": 2}], "relationships": "x"}',
        cyclonedx({"name": "cyrus-sasl", "version": ["2"], "purl": {}, "licenses": [3]}),
        cyclonedx({"name": "cyrus-sasl", "version": "2.x", "purl": "pkg:rpm/a b@\x1b[2J"}),
        cyclonedx({"name": "cyrus-sasl", "version": "9" * 5000}, {"name": "a\n::error::\ud800"}),
        cyclonedx(
            *({"name": "cyrus-sasl", "version": version} for version in ("2.1.26", "2.1.28"))
        ),
    ],
    ids=range(10),
)
def test_a_malformed_or_ambiguous_sbom_adds_nothing(build, described, sbom):
    dist = described([build(SASL)], sbom)

    assert (rows(dist), declared(dist)) == ([("cyrus-sasl", None, None)], [])


def test_crates_from_paths_with_licences_and_wrapped_versions_from_the_sbom(build, described):
    crates = ["md-5-0.10.6", "openssl-0.10.72", "pyo3-0.23.0-beta.1", "zlib-rs-0.6.7"]
    paths = "".join(f"{CARGO}/{crate}/src/lib.rs" for crate in crates)  # Rust ends no string
    source = texts(paths) + "void ZSTD_decompress(void) {} void inflateEnd(void) {}"
    sbom = cyclonedx(
        component("pkg:cargo/md-5@0.10.6", licenses=[{"expression": "MIT OR Apache-2.0"}]),
        component("pkg:cargo/zstd-sys@2.0.13+zstd.1.5.6"),
        component("pkg:cargo/cc@1.2.0", scope="excluded"),
    )
    dist = described([build("ext.so", source)], sbom)

    assert rows(dist) == [
        ("md-5", "0.10.6", "pkg:cargo/md-5@0.10.6"),
        ("pyo3", "0.23.0-beta.1", "pkg:cargo/pyo3@0.23.0-beta.1"),
        ("rust-openssl", "0.10.72", "pkg:cargo/openssl@0.10.72"),
        ("zlib-rs", "0.6.7", "pkg:cargo/zlib-rs@0.6.7"),
        ("zstd", "1.5.6", None),
    ]
    assert [library.is_crate for library in dist.libraries] == [True, True, True, False, False]
    assert dist.libraries[0].license == "MIT OR Apache-2.0"
    assert (dist.libraries[2].cpe, dist.libraries[2].end_of_life) == (None, None)
    assert declared(dist) == [("zstd-sys", "2.0.13+zstd.1.5.6")]


AUDITED = [
    {"name": "p", "version": "1.0.0", "source": "local", "root": True},
    {"name": "cc", "version": "1.2.0", "source": "crates.io", "kind": "build"},
    {"name": "lz4-sys", "version": "1.11.1+lz4-1.10.0", "source": "crates.io"},
    {"name": "a\nb", "version": "1.0.0"},
    None,
]


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        (
            zlib.compress(json.dumps({"packages": AUDITED}).encode()),
            [
                ("lz4", "1.10.0", None),
                ("lz4-sys", "1.11.1+lz4-1.10.0", "pkg:cargo/lz4-sys@1.11.1%2Blz4-1.10.0"),
            ],
        ),
        (zlib.compress(b"[]"), [("lz4", None, None)]),
        (b"not packed", [("lz4", None, None)]),
    ],
    ids=["valid", "a list", "damaged"],
)
def test_crates_from_cargo_auditable(lab, build, described, section, expected):
    plain = build("ext.so", "void LZ4_decompress_safe(void) {}")
    data = lab.file("data", section)
    audited = data.with_name("ext.so")
    subprocess.run(["objcopy", f"--add-section=.dep-v0={data}", plain, audited], check=True)

    assert rows(described([audited])) == expected


def test_an_installed_sbom_and_the_cache(lab, build, reported, monkeypatch, tmp_path):
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(tmp_path / "cache"))
    environment = lab.environment(package([build(SASL)]))
    folder = site_packages(environment) / "p-1.0.dist-info/sboms"

    def version():
        [library] = reported("scan", "p", "--python", environment).libraries("p")
        return library["version"]

    assert version() is None
    folder.mkdir()
    (folder / "a.json").write_text(cyclonedx(component(SASL_RPM)))
    assert version() == "2.1.26"
    (folder / "a.json").write_text(cyclonedx(component(SASL_RPM.replace("26", "27"))))
    assert version() == "2.1.27"


def test_the_output_sbom_has_the_purls_and_the_declared_components(lab, build, cli):
    fmt = component("pkg:github/fmtlib/fmt@11.0", cpe="cpe:2.3:a:fmt:fmt:11.0:*:*:*:*:*:*:*")
    wheel = lab.wheel(package([build(SASL)], cyclonedx(component(SASL_RPM), fmt, fmt)))

    document = json.loads(cli("scan", wheel, "--format=cyclonedx").out)
    owner, sasl, passed_on = (c for c in document["components"] if "version" in c)
    assert (sasl["version"], sasl["purl"]) == ("2.1.26", SASL_RPM)
    assert passed_on.items() >= fmt.items()
    assert passed_on["properties"] == [{"name": "wheelguard:declared-by", "value": owner["purl"]}]
    assert passed_on["bom-ref"] in document["dependencies"][0]["dependsOn"]


def test_a_twin_does_not_bring_back_what_is_not_shipped(lab):
    names = [("CMake", "4.3"), ("CPython", "3.14"), ("p", "1.0"), ("gauge", "2")]
    spdx = {
        "packages": [{"SPDXID": name, "name": name, "versionInfo": v} for name, v in names],
        "relationships": [{"spdxElementId": "CMake", "relationshipType": "BUILD_DEPENDENCY_OF"}],
    }
    twin = [{"type": "library", "name": name, "version": version} for name, version in names]
    both = package([], cyclonedx(*twin, component("pkg:cargo/p@1.0")))
    both.files["INFO/sboms/b.spdx.json"] = json.dumps(spdx)
    site = WheelSite([Archive(parse_wheel_path(lab.wheel(both)))], Site([]))
    assert declared(describe(site.distributions["p"], Catalog(site), target=True)) == [
        ("gauge", "2")
    ]


def test_reading_stops_at_the_most_components(described, monkeypatch):
    monkeypatch.setattr(embedded_sboms, "_MAX_COMPONENTS", 2)
    inner = [component(f"pkg:generic/{name}@1") for name in "bc"]
    sbom = cyclonedx(component("pkg:generic/a@1", components=inner))
    assert declared(described([], sbom)) == [("a", "1"), ("b", "1")]


def test_a_sys_crate_shows_its_library_unless_that_is_linked_dynamically(build, described):
    source = texts(f"{CARGO}/bzip2-sys-0.1.13+1.0.8/lib.rs")
    assert ("bzip2", "1.0.8", None) in rows(described([build("rust.so", source)]))
    linked = build("rust.so", source, "-Wl,--no-as-needed", build("libbz2.so.1"))
    assert [name for name, *_ in rows(described([linked]))] == ["bzip2-sys"]


@pytest.mark.parametrize(
    ("strings", "expected"),
    [
        (["reference libFLAC 1.3.1 20141125"], ("flac", "1.3.1", None)),
        (["xz-5.2/src/liblzma/common/index.c", "vli <= LZMA_VLI_MAX"], ("xz", None, None)),
    ],
)
def test_a_copy_that_the_linker_has_trimmed(build, described, strings, expected):
    assert rows(described([build("trimmed.so", texts(*strings))])) == [expected]


@pytest.mark.parametrize(
    ("symbol", "name"), [("qt_plugin_instance", "libqpdf"), ("qpdf_read", "qpdf")]
)
def test_a_plugin_is_not_the_library_of_its_name(build, described, symbol, name):
    assert rows(described([build("libqpdf.so", f"int {symbol};")])) == [(name, None, None)]
