"""Recognise the pure-Python packages whose import opens a native library."""

from __future__ import annotations

from wheelguard.environment.distribution import Dist
from wheelguard.imports.module_walker import opens_libraries
from wheelguard.imports.modules import is_public
from wheelguard.imports.predictor import ImportPredictor


def wrapper_module(dist: Dist, predictor: ImportPredictor) -> str | None:
    """Find a public top-level module whose import opens a library from the own source."""
    modules = predictor.modules.of(dist)
    files = {module.file for module in modules if opens_libraries(module.source)}
    if not files:
        return None
    for name in dist.modules:
        if not is_public(name):
            continue
        for call in predictor.opens(name, [name]):
            location = call.cause.location
            if location and location.file in files:
                return name
    return None
