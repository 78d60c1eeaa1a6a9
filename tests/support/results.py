"""What a command gave, and ways to read it."""

import json
import zipfile
from dataclasses import dataclass
from importlib import resources

import jsonschema

SCHEMA = json.loads(resources.files("wheelguard").joinpath("report.schema.json").read_text())


VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


@dataclass
class Result:
    status: int
    out: str
    err: str


@dataclass
class Checked:
    """A JSON report, which has passed the schema."""

    status: int
    report: dict

    def __getitem__(self, key):
        return self.report[key]

    def to_json(self):
        return json.dumps(self.report)

    def findings(self, severity=None, rule=None):
        return [
            finding
            for finding in self.report["findings"]
            if severity in (None, finding["severity"]) and rule in (None, finding["rule"])
        ]

    @property
    def errors(self):
        return [finding["rule"] for finding in self.findings("error")]

    @property
    def outcomes(self):
        return {" ".join(run["order"]): run["outcome"] for run in self.report["runs"]}

    def run(self, *order):
        return next(run for run in self.report["runs"] if run["order"] == list(order))

    def libraries(self, name):
        return next(d["libraries"] for d in self.report["distributions"] if d["name"] == name)


def loud(result):
    return [(f["rule"], f["severity"]) for f in result["findings"] if f["severity"] != "note"]


def claims(result):
    """Every "proven" and "verified" in a report."""
    proofs = [each["rule"] for each in result["findings"] if each["evidence"] == "proven"]
    fixes = (fix for each in result["findings"] for fix in each["fixes"])
    return proofs + [fix["kind"] for fix in fixes if fix["status"] == "verified"]


def statuses(finding):
    return {fix["kind"]: fix["status"] for fix in finding["fixes"] if fix["audience"] == "user"}


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
