"""A folder of wheels reads as one release, and its inventory shows sizes, licences and crates."""

import dataclasses
import json
from pathlib import Path

import pytest

from tests.support import readers
from tests.support.specimens import with_libraries
from wheelguard.model import Distribution, Host, Library, Report
from wheelguard.reporting import wheel_labels
from wheelguard.reporting.changes import changes
from wheelguard.reporting.formats import cyclonedx, document, terminal, text

NEW = "manylinux_2_27_x86_64.manylinux_2_28_x86_64"
OLD = "manylinux_2_17_x86_64.manylinux2014_x86_64"
ZLIB = Library("zlib", "1.3.1", "vendored", exported=True, file="libz.so", size=100_000)
CRATE = Library(
    "serde", "1.0.1", "static", exported=False, file="a.so", purl="pkg:cargo/serde@1.0.1"
)


def wheel(tag, *libraries):
    platform = tag.rpartition("-")[2]
    return Distribution(
        "kit", "1", wheel=f"kit-1-{tag}.whl", libraries=libraries, platform=platform
    )


def report_of(*dists):
    return Report("clean", Host("python", "3", "glibc", "x86_64"), dists)


def test_findings_and_libraries_are_told_once_with_their_platforms(lab, cli, reported):
    current = with_libraries(lab, zlib="1.3.1", openssl="1.1.1w")
    stale = with_libraries(lab, zlib="1.2.11", openssl="1.1.1w")
    stale.files["kit/plain.so"] = lab.compile("plain.so", "", "-Wl,-z,execstack")
    wheels = [
        lab.wheel(current, f"cp312-cp312-{NEW}"),
        lab.wheel(current, f"cp313-cp313-{NEW}"),
        lab.wheel(stale, f"cp312-cp312-{OLD}"),
    ]
    result = reported("scan", *wheels)
    assert sorted(dist["platform"] for dist in result["distributions"]) == [OLD, NEW, NEW]
    assert [note["wheels"] for note in result.findings(rule="outdated-library")] == [[]]
    assert [finding["wheels"] for finding in result.findings(rule="unsafe-binary")] == [
        [wheels[2].name]
    ]

    shown = " ".join(cli("scan", *wheels).out.split())
    assert (shown.count("kit 1.0"), shown.count("openssl 1.1.1w")) == (2, 1)
    assert "only in manylinux_2_17_x86_64 zlib 1.2.11 (" in shown
    assert "only in manylinux_2_28_x86_64 zlib 1.3.1 (" in shown
    Path("saved.json").write_text(json.dumps(result.report))
    written = {
        name: cli("report", "saved.json", "--format", name).out
        for name in ("text", "markdown", "html", "sarif", "github")
    }
    assert all(
        "(in manylinux_2_17_x86_64)" in output.replace("`", "") for output in written.values()
    )
    assert "| `manylinux_2_17_x86_64` | zlib 1.2.11 (" in written["markdown"]
    assert "Only manylinux_2_17_x86_64</th><td>zlib 1.2.11 (" in written["html"]
    assert len(readers.sarif(written["sarif"])["results"]) == len(result["findings"])


def test_an_installed_distribution_has_the_platform_of_its_wheel(lab, reported):
    package = with_libraries(lab)
    package.files["INFO/WHEEL"] = f"Tag: py3-none-{OLD}\r\nTag: py2-none-manylinux2014_x86_64\r\n"
    [dist] = reported("scan", "--python", lab.environment(package))["distributions"]
    assert dist["platform"] == "manylinux2014_x86_64.manylinux_2_17_x86_64"


def test_a_label_names_the_pythons_only_where_they_differ():
    tags = f"cp312-cp312-{NEW}", f"cp313-cp313t-{NEW}", "cp39-abi3-musllinux_1_2_aarch64"
    every = [wheel(tag) for tag in tags]
    assert wheel_labels.labels(every[:2], every) == ("manylinux_2_28_x86_64",)
    assert wheel_labels.labels(every[1:], every) == (
        "manylinux_2_28_x86_64 (cp313t)",
        "musllinux_1_2_aarch64",
    )


def test_the_inventory_shows_copyleft_and_sizes_and_counts_crates():
    x264 = Library(
        "x264",
        None,
        "vendored",
        exported=True,
        file="x.so",
        license="GPL-2.0-or-later",
        size=2_250_000,
    )
    report = report_of(wheel(f"py3-none-{NEW}", x264, ZLIB, CRATE))
    short = terminal.to_string(text.render(report))
    full = terminal.to_string(text.render(report, verbose=True))
    for shown in (short, document(report, "markdown"), document(report, "html")):
        assert all(
            phrase in shown for phrase in ("2.3 MB", "100 kB", "GPL-2.0-or-later", "1 Rust crate")
        )
    assert "serde" not in short
    assert "serde 1.0.1" in full


def test_the_baseline_shows_a_change_of_size(lab, cli):
    old, new = (lab.wheel(with_libraries(lab, zlib="1.3.1", padding=n)) for n in (0, 2_000_000))
    shown = cli("scan", new, "--baseline", old).out
    assert "zlib changed in size from " in shown
    assert " kB to 2.0 MB" in shown


@pytest.mark.parametrize(
    "earlier",
    [
        wheel(f"py3-none-{NEW}", dataclasses.replace(ZLIB, size=102_000), CRATE),
        wheel("py3-none-manylinux_2_28_aarch64", dataclasses.replace(ZLIB, size=200_000), CRATE),
        # As the first release wrote it: no sizes, no crates, and fewer versions.
        Distribution(
            "kit",
            "1",
            libraries=(Library("zlib", None, "vendored", exported=True, file="libz.so"),),
        ),
    ],
)
def test_what_is_no_change(earlier):
    assert changes(report_of(earlier), report_of(wheel(f"py3-none-{NEW}", ZLIB, CRATE))) == []


def test_each_wheel_is_compared_with_that_of_its_platform():
    def release(*versions):
        libraries = (dataclasses.replace(ZLIB, version=version) for version in versions)
        return report_of(*map(wheel, (f"py3-none-{NEW}", f"py3-none-{OLD}"), libraries))

    [change] = changes(release("1.3.1", "1.2.7"), release("1.3.1", "1.2.11"))
    assert (change.before, change.platforms) == ("1.2.7 (vendored)", ("manylinux_2_17_x86_64",))


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [
        ([wheel(f"py3-none-{NEW}")], []),
        ([Distribution("kit", "1")], []),
        ([wheel("py3-none-macosx_11_0_x86_64")], []),
        ([wheel("py3-none-any")], ["library"]),
        ([wheel(f"py3-none-{NEW}", ZLIB), wheel("py3-none-win32")], ["library"]),
        ([wheel("py3-none-win32"), wheel("py3-none-win_amd64", ZLIB)], []),
        ([wheel("py3-none-win32", dataclasses.replace(ZLIB, size=50_000))], []),
    ],
)
def test_a_wheel_is_compared_only_within_its_system(earlier, expected):
    found = changes(report_of(*earlier), report_of(wheel("py3-none-win_amd64", ZLIB)))

    assert [change.kind for change in found] == expected


def test_a_wheel_depends_only_on_wheels_for_its_machine():
    tags = ["win32", "win_amd64", "macosx_11_0_universal2", "manylinux_2_28_aarch64", "any"]
    needed = (wheel(f"py3-none-{tag}") for tag in tags)
    user = Distribution("app", "1", platform="macosx_14_0_arm64", requires=("kit",))

    sbom = json.loads(cyclonedx.render(report_of(user, *needed)))

    [edges] = (entry["dependsOn"] for entry in sbom["dependencies"] if "/app@" in entry["ref"])
    assert sorted(edge.rpartition("-")[2] for edge in edges) == [
        "any.whl",
        "macosx_11_0_universal2.whl",
    ]
