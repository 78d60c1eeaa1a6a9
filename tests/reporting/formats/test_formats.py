"""One saved report, in each format for another program."""

import dataclasses
import json
import subprocess
from pathlib import Path

import jsonschema
import pytest

from tests.support import readers
from tests.support.lab import Lab, Package
from tests.support.specimens import split_pair
from wheelguard.cli import main
from wheelguard.model import Change, Finding, Fix, Host, Import, Location, Origin, Report
from wheelguard.reporting.formats import document
from wheelguard.reporting.pages import pages

FORMATS = ["text", "json", "sarif", "github", "markdown", "cyclonedx"]
FINDING = Finding("1" * 16, "split-library", "error", "proven", "broke\nwhy", ("old", "new-one"))


def report_of(*findings, **fields):
    return Report("conflicts", Host("python", "3", "glibc", "x86_64"), findings=findings, **fields)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("formats"))
    file = lab.folder / "report.json"
    python = lab.environment(*split_pair(lab))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(lab.folder)
        patch.setenv("WHEELGUARD_CACHE_DIR", str(lab.folder / "cache"))
        options = [f"--python={python}", "--no-diagnose", "--format=json", f"--output={file}"]
        assert main(["check", "old", "new", *options]) == 1
    return file


def commit(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    subprocess.run(["git", "init", "--quiet"], check=True)
    subprocess.run(["git", "add", "--force", "--", *files], check=True)


def place_of(finding, **fields):
    """Where both formats put a finding."""
    report = report_of(finding, **fields)
    [result] = readers.sarif(document(report, "sarif"))["results"]
    [command] = readers.commands(document(report, "github"))
    uri, line = readers.place(result)
    assert (command.properties["file"], command.properties["line"]) == (
        readers.unquote(uri),
        str(line),
    )
    return uri, line


@pytest.mark.parametrize("name", FORMATS)
def test_the_status_is_the_same_in_every_format(cli, saved, name):
    assert cli("report", saved, "--format", name).status == 1
    assert cli("report", saved, "--format", name, "--baseline", saved).status == 0


def test_sarif_has_each_finding_and_the_page_of_its_rule(cli, saved):
    run = readers.sarif(cli("report", saved, "--format=sarif").out)
    findings = json.loads(saved.read_text())["findings"]

    assert {
        (r["ruleId"], r["level"], *r["partialFingerprints"].values()) for r in run["results"]
    } == {(f["rule"], f["severity"], f"{f['id']}:1") for f in findings}
    assert "primaryLocationLineHash" not in json.dumps(run)  # GitHub computes it
    assert "import new before old" in run["results"][0]["message"]["text"]
    assert {r["id"]: r["help"]["markdown"] for r in run["tool"]["driver"]["rules"]} == pages()
    assert run["invocations"][0]["executionSuccessful"]


@pytest.mark.skipif(not readers.SARIF_SCHEMA, reason="`nox -s sarif` installs the SARIF schema")
def test_sarif_is_held_to_the_schema(cli, saved):
    log = cli("report", saved, "--format=sarif").out
    assert readers.sarif(log)["results"]
    with pytest.raises(jsonschema.ValidationError):
        readers.sarif(log.replace('"level": "error"', '"level": "fatal"'))


def test_annotations_and_markdown_have_the_fixes_to_paste(cli, saved):
    error = json.loads(saved.read_text())["findings"][0]
    codes = [fix["text"].partition("\n")[2] for fix in error["fixes"] if "\n" in fix["text"]]
    annotation = readers.commands(cli("report", saved, "--format=github").out)[0]
    markdown = cli("report", saved, "--format=markdown").out

    assert (annotation.name, annotation.message.split("\n")[0]) == (
        "error",
        error["message"].split("\n")[0],
    )
    assert codes
    assert all(code in annotation.message and code in readers.fenced(markdown) for code in codes)
    html = readers.MARKDOWN.render(markdown)
    assert "<td>old</td>\n<td>1.0</td>" in html
    assert "<td>import old, new</td>\n<td>error</td>" in html
    assert json.loads(saved.read_text())["host"]["libc"] in html


def test_an_accepted_finding_raises_no_alert(cli, saved):
    def written(name):
        return cli("report", saved, "--format", name, "--baseline", saved).out

    assert readers.sarif(written("sarif"))["results"] == []
    assert readers.commands(written("github")) == []
    assert "accepted split-library: It is in the baseline." in written("github")
    assert "### Accepted" in written("markdown")
    assert "### error" not in written("markdown")


def test_an_incomplete_job_says_so(lab, cli):
    wheel = lab.wheel(Package("torn", {"torn/core.so": b"\x7fELF" + bytes(20)}))
    results = {name: cli("scan", wheel, "--format", name) for name in FORMATS}

    assert {result.status for result in results.values()} == {2}
    assert all("torn/core.so" in result.out for result in results.values())
    assert not readers.sarif(results["sarif"].out)["invocations"][0]["executionSuccessful"]
    assert [command.name for command in readers.commands(results["github"].out)] == ["error"]
    metadata = readers.cyclonedx(results["cyclonedx"].out)[0]["metadata"]
    assert {"name": "wheelguard:complete", "value": "false"} in metadata["properties"]


@pytest.mark.parametrize("name", ["sarif", "github", "markdown"])
def test_changes_are_shown(name):
    report = report_of(changes=(Change("mine", "system-library", "xcb", None, "libxcb.so.1"),))
    assert "mine now needs libxcb.so.1 from outside" in document(report, name)


def test_a_run_is_shown_at_the_users_own_import(lab, run, cli):
    script = "import os\nimport old\nimport new\n"
    commit({"main.py": script, "requirements.txt": "old\nnew\n"})
    Path("saved.json").write_text(json.dumps(run(script, *split_pair(lab)).report))

    result = readers.sarif(cli("report", "saved.json", "--format=sarif").out)["results"][0]
    assert readers.place(result) in [("main.py", 2), ("main.py", 3)]
    markdown = cli("report", "saved.json", "--format=markdown").out
    assert "import old\nimport new" in readers.fenced(markdown)
    assert "python main.py |" in markdown


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pyproject.toml", '[project]\ndescription = "old times"\ndependencies = ["New_One>=1"]'),
        ("setup.cfg", "[options]\n# old\ninstall_requires = new.one"),
        ("setup.py", "import older\nsetup(\n    name='old',\n)"),
        ("requirements.txt", "old-timer\r\n-r old/more.txt\r\nold[gpu]==1 \\\r\n"),
        ("requirements.txt", "a\nb\nold\n".encode("utf-16")),
    ],
)
def test_a_finding_is_shown_where_a_party_is_named(name, content):
    commit({name: content})
    assert place_of(FINDING) == (name, 3)


def test_an_input_comes_first_and_is_named_from_the_root(monkeypatch):
    commit({"pyproject.toml": 'name = "old"', "app/é, 100%.txt": "x\nwrapper\n"})
    monkeypatch.chdir("app")
    Path("link.txt").symlink_to("é, 100%.txt")
    finding = dataclasses.replace(FINDING, origins=(Origin("old", required_by=("wrapper",)),))

    assert place_of(finding, inputs=("link.txt",)) == ("app/%C3%A9%2C%20100%25.txt", 2)
    assert place_of(finding) == ("pyproject.toml", 1)


def test_only_a_committed_file_of_the_users_is_a_place(lab):
    installed = "env/site-packages/old/__init__.py"
    commit({".gitignore": "", "README.md": "", installed: "import new"})
    Path("exported.txt").write_text("old")
    origin = Origin("old", (Import("old", Location(installed, 1)),))
    inputs = ("exported.txt", str(lab.file("outside.txt", "old")), "gone.txt")
    finding = dataclasses.replace(FINDING, origins=(origin,))

    assert place_of(finding, inputs=inputs) == ("README.md", 1)


def test_a_folder_that_is_no_repository_has_places_too():
    assert place_of(FINDING) == ("pyproject.toml", 1)
    Path("requirements.txt").write_text("\nold")
    assert place_of(FINDING) == ("requirements.txt", 2)


@pytest.mark.slow
def test_a_huge_report_keeps_to_the_limits_and_to_its_error():
    fixes = (Fix("rebuild", "publisher", "long", "rm é\n" * 9000), Fix("pin", "user", "a", "b"))
    warning = dataclasses.replace(FINDING, severity="warning", message="w\n" + "é " * 500)
    report = report_of(*[warning] * 100, dataclasses.replace(FINDING, fixes=fixes))

    markdown = document(report, "markdown")
    assert 60_000 < len(markdown.encode()) <= 65_536
    assert readers.fenced(markdown) == ["b"]
    assert "left out" in markdown
    assert "### Environment" in markdown
    annotation = readers.commands(document(report, "github"))[0]
    assert annotation.message.endswith("a:\nb\n\nThe text report has more.")

    many = report_of(*[dataclasses.replace(FINDING, severity="note")] * 5001, FINDING)
    [run] = json.loads(document(many, "sarif"))["runs"]
    assert (len(run["results"]), run["results"][0]["level"]) == (5000, "error")
    assert "2 findings" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]
