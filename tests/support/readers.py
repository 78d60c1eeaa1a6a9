"""Read each format as the program that it is meant for would."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import jsonschema
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from markdown_it import MarkdownIt

#: `nox -s sarif` installs the schema, and names it here.
SARIF_SCHEMA = os.environ.get("SARIF_SCHEMA")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
CYCLONEDX = JsonStrictValidator(SchemaVersion.V1_6)


@dataclass
class Command:
    name: str
    properties: dict
    message: str


def commands(log):
    """What GitHub's runner would obey in a step's output, were every name a command's."""
    found = []
    for line in re.split(r"\r\n?|\n", log):
        if match := re.match(r"\s*::(.*?)::(.*)", line):
            name, _, rest = match[1].partition(" ")
            pairs = (pair.split("=", 1) for pair in rest.split(",") if "=" in pair)
            found.append(Command(name, {k: unquote(v) for k, v in pairs}, unquote(match[2])))
        elif match := re.search(r"##\[(.*?)\](.*)", line):
            found.append(Command(match[1], {}, match[2]))
    return found


def sarif(document):
    """The one run of a log that has what GitHub's code scanning requires."""
    log = json.loads(document)
    if SARIF_SCHEMA:
        schema = json.loads(Path(SARIF_SCHEMA).read_bytes())
        jsonschema.validators.validator_for(schema)(schema).validate(log)
    [run] = log["runs"]
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    for rule in rules.values():
        assert 0 < len(rule["shortDescription"]["text"]) <= 1024
        assert 0 < len(rule["fullDescription"]["text"]) <= 1024
        assert rule["help"]["text"]
    prints = {each["partialFingerprints"]["wheelguardFindingId/v1"] for each in run["results"]}
    assert len(prints) == len(run["results"]) <= 5000
    for result in run["results"]:
        assert result["ruleId"] in rules
        assert result["message"]["text"]
        assert place(result)[1] >= 1
    return run


def place(result):
    [location] = result["locations"]
    physical = location["physicalLocation"]
    return physical["artifactLocation"]["uri"], physical["region"]["startLine"]


def cyclonedx(document):
    """A valid bill, and by name what each component depends on."""
    assert CYCLONEDX.validate_str(document) is None
    bom = json.loads(document)
    by_ref = {each["bom-ref"]: each for each in bom.get("components", [])}
    assert len(by_ref) == len(bom.get("components", []))
    subject = bom["metadata"].get("component", {}).get("bom-ref")
    assert subject not in by_ref
    return bom, {
        by_ref[each["ref"]]["name"]: [by_ref[ref] for ref in each.get("dependsOn", [])]
        for each in bom.get("dependencies", [])
        if each["ref"] != subject
    }


def tokens(markdown):
    """Those of the blocks, and those inside them."""
    return [each for block in MARKDOWN.parse(markdown) for each in (block, *(block.children or ()))]


def fenced(markdown):
    return [token.content.rstrip("\n") for token in tokens(markdown) if token.type == "fence"]
