"""Analyse each group of a scan, and put the results into one report."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.imports.modules import Modules, standard_library
from wheelguard.imports.reach import Reach
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import bare_model, model_of
from wheelguard.model import Host, Report
from wheelguard.pipeline import Progress
from wheelguard.pipeline.predict import Predictor
from wheelguard.pipeline.report import Reading, assemble
from wheelguard.pipeline.scan_inputs import Group, Inputs
from wheelguard.rules import missing_capability
from wheelguard.verdict.predictions import Prediction, judge_predictions

_MUSL = (
    "The model of the loader does not cover musl, so musl builds got the publisher's rules only."
)


def analyse(
    inputs: Inputs, host: Host, require: Sequence[str], has_targets: bool, progress: Progress
) -> Report:
    """Groups go one after the other, so that only one is in memory."""
    require = missing_capability.validate(require)
    readings, predictions, notes = [], [], []
    for group in inputs.groups:
        if group.targets:
            reading, found, note = _analyse(group, host, require, progress)
            readings.append(reading)
            predictions += found
            notes.append(note)
    return assemble(
        host,
        readings,
        findings=judge_predictions(predictions, has_targets=has_targets),
        skipped=inputs.skipped,
        is_incomplete=inputs.is_incomplete or not readings,
        coverage="Nothing was run: each target was modelled alone, and each suspect pair in order."
        if readings
        else "Nothing was scanned: no wheel for Linux or distribution with native code matched.",
        notes=list(dict.fromkeys(filter(None, notes))),
    )


def _analyse(
    group: Group, host: Host, require: Sequence[str], progress: Progress
) -> tuple[Reading, list[Prediction], str]:
    catalog, interpreter = Catalog(group.site), group.interpreter
    dists = list(dict.fromkeys(target.dist for target in group.targets if target.dist))
    catalog.read_all(dists, lambda done, total: progress("Reading native files", done, total))
    progress("Modelling the loader", 0, 0)
    files = [file for dist in dists for file in catalog.files(dist) if file.is_library]
    is_musl = any(tag.startswith("musllinux") for dist in dists for tag in dist.platforms)
    model = model_of(interpreter, catalog) if interpreter else None
    if (
        model
        and interpreter
        and all(f.elf.kind == s.elf.kind for f in files[:1] for s in model.startup)
    ):
        is_musl = is_musl or not interpreter.is_glibc
        reach = Reach(
            Modules(group.site, interpreter.suffixes), standard_library(group.site, interpreter)
        )
        note = "The model took the interpreter, the system's libraries and LD_* from this host."
    else:
        model, reach = bare_model(catalog, files[0] if files else None), Reach(Modules(group.site))
        note = "The model assumed glibc and an interpreter that links no other library. " + (
            f"The system's libraries are this host's ({host.libc})."
            if model.search.use_host
            else "This host has no libraries of the wheels' architecture, so no conflict with the "
            "system's libraries could be predicted."
        )
    predictions, loaded = Predictor(model, reach).predict(group.targets)
    if is_musl:
        note = _MUSL
        predictions = [
            p for p in predictions if p.hazard.for_publisher or p.hazard.rule == "file-overlap"
        ]
    predictions += map(Prediction, missing_capability.required(require, dists, catalog))
    return Reading.of(catalog, dists, loaded), predictions, note if files else ""
