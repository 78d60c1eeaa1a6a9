"""Settings, baselines and saved reports."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from tests.support.lab import module
from tests.support.manual import ROOT
from tests.support.specimens import gauge, split_pair
from wheelguard.model import Change
from wheelguard.reporting import settings
from wheelguard.reporting.formats.words import describe_change
from wheelguard.rules.finding_ids import identifier

DOCS = ROOT / "docs"


def configure(text, folder=".", **options):
    Path(folder, "pyproject.toml").write_text(f"[tool.wheelguard]\n{text}", **options)


def zlib_user(lab, version, release, *needs, mode="RTLD_GLOBAL"):
    source = f'const char *zlibVersion(void) {{ return "{release}"; }}'
    source += (
        f'const char inflate_copyright[] = " inflate {release} Copyright 1995-2017 Mark Adler ";'
    )
    source += "".join(f"void {name}(void) {{}}" for name in ("inflate", "deflate", "inflateEnd"))
    zlib = lab.compile(f"libz-{version[0] * 8}.so.{release}", source)
    outside = [lab.compile(name, "") for name in needs]
    package = lab.native("kit", "", zlib, mode=mode, flags=outside)
    return lab.wheel(dataclasses.replace(package, version=version))


def test_with_its_own_report_as_the_baseline_a_check_passes(lab, cli, reported):
    check = ["check", "old", "new", "--no-diagnose", "--python", lab.environment(*split_pair(lab))]
    assert cli(*check, "--format=json", "--output=known.json").status == 1
    result = reported(*check, "--baseline=known.json", "--fail-on=warning")
    assert (result.status, result["verdict"], result["changes"]) == (0, "clean", [])
    assert result.findings("error")[0]["accepted"] == "It is in the baseline."

    assert cli("report", "known.json").status == 1
    assert cli("report", "known.json", "--fail-on=never").status == 0
    text = cli("report", "known.json", "--baseline=known.json")
    assert text.status == 0
    assert "Accepted: It is in the baseline.\n  error[split-library]" in text.out


def test_a_previous_wheel_accepts_what_it_had_and_shows_what_changed(lab, cli, reported):
    old, new = zlib_user(lab, "1.0", "1.2.11"), zlib_user(lab, "2.0", "1.3.1", "libxcb.so.1")
    result = reported("scan", new, "--baseline", old)
    accepted = {error["rule"]: bool(error["accepted"]) for error in result.findings("error")}
    assert (result.status, accepted) == (1, {"global-load": True, "missing-library": False})
    assert [(c["kind"], c["name"], c["before"], c["after"]) for c in result["changes"]] == [
        ("library", "zlib", "1.2.11 (vendored)", "1.3.1 (vendored)"),
        ("system-library", "libxcb", None, "libxcb.so.1"),
    ]
    assert "no longer needs libxcb.so.1" in cli("scan", old, "--baseline", new.parent).out


def test_the_neighbours_are_kept_for_the_previous_wheel(lab, reported):
    old, new = split_pair(lab)
    later = lab.wheel(dataclasses.replace(old, version="2.0"))
    result = reported("scan", later, lab.wheel(new), "--baseline", lab.wheel(old))
    assert (result.status, result.errors) == (0, ["split-library"])


def test_a_finding_that_has_become_an_error_is_new(lab, cli, reported):
    wheel = zlib_user(lab, "1.0", "1.2.11")
    known = reported("scan", wheel).report
    known["findings"][0]["severity"] = "warning"
    Path("known.json").write_text(json.dumps(known), "utf-16")  # as PowerShell saves it
    assert cli("scan", wheel, "--baseline=known.json").status == 1


def test_an_accepted_error_does_not_hide_an_incomplete_job(lab, cli):
    wheel = zlib_user(lab, "1.0", "1.2.11")
    torn = lab.file("torn-1.0-py3-none-any.whl", "not a zip archive")
    assert cli("scan", wheel, torn, "--format=json", "--output=known.json").status == 1
    assert cli("scan", wheel, torn, "--baseline=known.json").status == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read saved.json: No such file"),
        ('{"schema_version": 1', "saved.json is not a report in JSON"),
        ('{"schema_version": 2}', "needs a newer wheelguard"),
        ('{"schema_version": 1, "scenarios": []}', "is not a report that wheelguard"),
        ("[]", "is not of type 'object'"),
    ],
)
def test_a_file_that_is_no_report(cli, content, message):
    if content:
        Path("saved.json").write_text(content)
    for arguments in (["report", "saved.json"], ["scan", "--baseline=saved.json"]):
        result = cli(*arguments)
        assert (result.status, result.out) == (2, "")
        assert message in result.err


def test_settings_stand_in_for_the_options_from_a_subfolder(lab, reported, monkeypatch):
    root = Path("mon projet é").absolute()
    (root / "dist").mkdir(parents=True)
    wheel = lab.wheel(gauge(lab, "my_kit", 1))
    wheel.rename(root / "dist" / wheel.name)
    (root / "smoke é.py").write_text("import friend")
    friend = lab.wheel(gauge(lab, "friend", 2))
    text = f"targets = ['dist/*.whl']\nwith = ['{friend}']\nprobes = ['smoke é.py']\n"
    text += "require = ['PNG']\n[[tool.wheelguard.ignore]]\nrule = 'missing-capability'\n"
    text += "distribution = 'My.Kit'\nreason = 'Not yet.'\n"
    configure(text, root, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir(root / "dist")
    result = reported("check")
    assert {"name": "smoke é.py", "outcome": "ok", "detail": ""} in result["runs"][0]["probes"]
    assert [(f["rule"], f["accepted"]) for f in result.findings("error")] == [
        ("missing-capability", "Not yet.")
    ]
    assert result.status == 0


def test_the_command_line_comes_before_the_settings(lab, cli):
    wheel = zlib_user(lab, "1.0", "1.2.11")
    ignore = (
        "[[tool.wheelguard.ignore]]\nrule = 'global-load'\nreason = 'x'\ndistribution = 'other'"
    )
    configure(f"fail-on = 'never'\ntargets = ['absent']\n{ignore}")
    assert [cli("scan", wheel, *more).status for more in ([], ["--fail-on=error"])] == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fail_on = 'never'", "tool.wheelguard.fail_on is not a known key. Did you mean fail-on?"),
        ("fail-on = 'warnings'", "Did you mean warning?"),
        ("targets = 'cv2'", "targets must be a list"),
        ("ignore = ['global-load']", "written [[tool.wheelguard.ignore]]"),
        ("ignore = [{rule = 'global-load'}]", "ignore.reason is missing"),
        ("ignore = [{reason = 'x'}]", "needs a rule or a finding's id"),
        ("ignore = [{rule = 'global_load', reason = 'x'}]", "Did you mean global-load?"),
        ("ignore = [{rules = 'global-load', reason = 'x'}]", "Did you mean rule?"),
        ("targets = [", "pyproject.toml is not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named(cli, text, message):
    configure(text)
    result = cli("scan")
    assert result.status == 2
    assert message in result.err


def test_the_example_in_the_docs_is_valid():
    example = re.search(r"```toml\n(.*?)```", (DOCS / "settings.md").read_text(), re.DOTALL)[1]
    Path("pyproject.toml").write_text(example)
    found = settings.find()
    assert (found.fail_on, found.ignores[0].library) == ("warning", "zlib")


def test_a_wheel_is_not_its_own_baseline(lab, cli):
    wheel = zlib_user(lab, "1.0", "1.2.11")
    result = cli("scan", wheel, "--baseline", wheel.parent)
    assert result.status == 2
    assert "has no wheel but the targets themselves" in result.err


def test_a_global_load_that_exposes_one_more_library_is_new(lab, cli, reported):
    wheel = zlib_user(lab, "1.0", "1.2.11")
    known = reported("scan", wheel).report
    known["findings"][0]["copies"][0]["library"] = "xz"
    Path("known.json").write_text(json.dumps(known))
    assert cli("scan", wheel, "--baseline=known.json").status == 1


def test_an_unexplained_failure_does_not_excuse_another(check):
    old = check(module("kit", ""), probe="assert False")
    Path("known.json").write_text(json.dumps(old.report))
    options = ["--baseline=known.json", "--no-diagnose"]
    assert check(module("kit", ""), probe="assert False", options=options).status == 0
    assert check(module("kit", "import os; os.abort()"), options=options).status == 1


def test_companions_do_not_replace_the_environment_that_was_named(check, lab):
    configure("with = ['absent']\ntargets = ['absent']")
    assert check(*split_pair(lab), options=["--no-diagnose"]).errors == ["split-library"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("capability", "png", "present", None), "no longer has png"),
        (("library", "xz", None, "5.4 (static)"), "now bundles xz 5.4 (static)"),
        (("library", "xz", "5.2", "5.4"), "xz changed from 5.2 to 5.4"),
    ],
)
def test_a_change_in_words(change, words):
    assert describe_change(Change("kit", *change)) == words


def test_a_baseline_of_another_package_is_pointed_out(lab, reported):
    result = reported(
        "scan", zlib_user(lab, "1.0", "1.2.11"), "--baseline", lab.wheel(module("x", ""))
    )
    assert result.status == 1
    assert "has none of these distributions" in result["notes"][-1]


def test_a_library_that_has_gained_a_signature_stays_accepted(lab, scan):
    """An older report names such a library after its file."""
    source = "int XauReadAuth(void) { return 0; }"
    packages = [
        lab.native(name, f"int {call}(void); int f(void) {{ return {call}(); }}", library)
        for name, call, library in [
            ("one", "XauReadAuth", lab.compile("libXau.so.6", source)),
            ("two", "XauMore", lab.compile("libXau.so.6", source + "int XauMore;")),
        ]
    ]
    first = scan(*packages)
    [error] = first.findings("error")
    assert error["library"] == "libxau"
    error["id"] = identifier(error["rule"], "libXau", error["distributions"])
    for record in (error, *error["copies"]):
        record["library"] = "libXau"
    old = lab.file("old.json", json.dumps(first.report))

    assert scan(*packages, options=["--baseline", old]).status == 0
