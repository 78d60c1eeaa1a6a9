"""Find the pairs of targets that deserve a run of their own, from what each loads alone."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from wheelguard.inventory.catalog import Catalog
from wheelguard.pipeline.orders import Order
from wheelguard.runner.steps import Execution


def suspect_pairs(controls: Sequence[Execution], catalog: Catalog) -> list[Order]:
    """Pairs in which the first makes symbols global that the second takes from another file."""
    traces = {control.order[0]: control.bindings for control in controls if control.bindings}
    pairs = []
    for first, second in itertools.permutations(traces, 2):
        paths = (path for load in traces[first].global_loads for path in load.paths)
        exposed = [
            file.elf.symbols
            for path in paths
            if path not in traces[second].objects
            if (file := catalog.get(path)) and file.owner
        ]
        if any(
            symbols.is_strong(name)
            for symbols in exposed
            for providers in traces[second].bound.values()
            for names in providers.values()
            for name in symbols.exports.keys() & names
        ):
            pairs.append((first, second))
    return list(pairs)
