"""Open a report that was saved as JSON."""

from __future__ import annotations

import json
from importlib import resources
from pathlib import Path
from typing import Any

import jsonschema

from wheelguard.errors import WheelguardError
from wheelguard.model import SCHEMA_VERSION, Report, from_document

#: A message of jsonschema quotes the wrong value, which may be the whole document.
_LONGEST_PROBLEM = 200


def load(file: str) -> Report:
    """Read and validate a report. Fields that a later release added are ignored."""
    return parse(read_bytes(file), file)


def parse(data: bytes, file: str) -> Report:
    """Validate the contents of a file, and return the report in them."""
    document = _parse_json(data, file)
    _check_version(document, file)
    _check_schema(document, file)
    return from_document(document)


def read_bytes(file: str) -> bytes:
    """Return the contents of a file, which may be a pipe."""
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise WheelguardError(f"cannot read {file}: {error.strerror}") from None


def _parse_json(data: bytes, file: str) -> Any:
    try:
        # Given bytes, json detects the UTF-16 in which PowerShell saves redirected output.
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise WheelguardError(f"{file} is not a report in JSON: {error}") from None


def _check_version(document: object, file: str) -> None:
    if not isinstance(document, dict):
        return
    version = document.get("schema_version")
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise WheelguardError(f"{file} is of format {version}, and needs a newer wheelguard")


def _check_schema(document: Any, file: str) -> None:
    schema = json.loads(resources.files("wheelguard").joinpath("report.schema.json").read_bytes())
    errors = jsonschema.Draft202012Validator(schema).iter_errors(document)
    problem = jsonschema.exceptions.best_match(errors)
    if problem is not None:
        raise WheelguardError(
            f"{file} is not a report that wheelguard --format json wrote: "
            f"{problem.json_path}: {problem.message[:_LONGEST_PROBLEM]}"
        )
