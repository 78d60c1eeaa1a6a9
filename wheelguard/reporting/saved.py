"""Open a report that was saved as JSON."""

from __future__ import annotations

import json
from importlib import resources
from pathlib import Path

import jsonschema

from wheelguard.errors import WheelguardError
from wheelguard.model import SCHEMA_VERSION, Report, from_document


def load(file: str) -> Report:
    """Read and validate a report. Fields that a later release added are ignored."""
    try:
        document = json.loads(Path(file).read_bytes())
    except OSError as error:
        raise WheelguardError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise WheelguardError(f"{file} is not a report in JSON: {error}") from None
    version = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise WheelguardError(f"{file} is of format {version}, and needs a newer wheelguard")
    schema = json.loads(resources.files("wheelguard").joinpath("report.schema.json").read_bytes())
    errors = jsonschema.Draft202012Validator(schema).iter_errors(document)
    if problem := jsonschema.exceptions.best_match(errors):
        raise WheelguardError(
            f"{file} is not a report that wheelguard --format json wrote: "
            f"{problem.json_path}: {problem.message[:200]}"
        )
    return from_document(document)
