"""Compare the model of the loader with the real one: ``compare_model.py [SCENARIO ...]``.

Each scenario's modules are imported forwards and backwards under ``LD_DEBUG``. The model then gets
the same calls of ``dlopen``. A binding counts when its two ends belong to different parties and the
provider is neither the C library nor the interpreter.
"""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from wheelguard.commands.matrix import host
from wheelguard.commands.matrix.environment import environment
from wheelguard.commands.matrix.scenario import choose
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.execution.order_executor import OrderExecutor
from wheelguard.execution.records import Job
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.bindings import Bindings, OpenCall
from wheelguard.loader.hosts import model_of
from wheelguard.rules.process_view import ProcessView

TARGET = 0.99


class SymbolBinding(NamedTuple):
    user: str
    provider: str
    symbol: str


class OrderBindings(NamedTuple):
    real: set[SymbolBinding]
    predicted: set[SymbolBinding]


def opens_of(trace: Bindings) -> list[OpenCall]:
    """Return the calls of ``dlopen`` behind a trace."""
    timed = []
    for loaded in trace.objects.values():
        if loaded.path == loaded.root and loaded.path != trace.executable:
            timed.append((loaded.time, OpenCall(loaded.path)))
    made_global = {load.root: load for load in trace.global_loads}
    for root, load in made_global.items():
        timed.append((load.time, OpenCall(root, is_global=True)))
    return [call for _, call in sorted(timed, key=lambda pair: pair[0])]


def bindings_between_owners(process: ProcessView) -> set[SymbolBinding]:
    """Return the bindings whose two ends have different owners."""
    bindings = set()
    for user, providers in process.bindings.bound.items():
        file = process.catalog.get(user)
        if file is None:
            continue
        for provider, symbols in providers.items():
            if process.owner(user) is process.owner(provider) or process.is_runtime(provider):
                continue
            # The trace also shows calls of `dlsym`, for which there is no relocation.
            for symbol in symbols & file.elf.symbols.references:
                bindings.add(SymbolBinding(user, provider, symbol))
    return bindings


def compare(python: Path, order: tuple[str, ...]) -> OrderBindings:
    """Return the real and the predicted bindings of one order."""
    interpreter = find_interpreter(str(python), isolated=True)
    site = installed(interpreter)
    place = Environment(interpreter, site)
    model = model_of(interpreter, Catalog(site))
    with tempfile.TemporaryDirectory() as folder:
        executor = OrderExecutor(place, model.search, Path(folder), timeout=300, is_scratch=True)
        [execution] = executor.run(Job(order), traced=True)
    trace = execution.bindings
    assert trace is not None
    real = bindings_between_owners(ProcessView({}, trace, model.search))
    predicted = bindings_between_owners(
        ProcessView({}, model.predict(opens_of(trace)), model.search)
    )
    if execution.failures:  # the loader gave up within the last load, and the model goes on
        last = list(trace.objects.values())[-1].root
        cut = {path for path, loaded in trace.objects.items() if loaded.root == last}
        predicted = {binding for binding in predicted if binding.user not in cut or binding in real}
    return OrderBindings(real, predicted)


def print_differences(comparisons: list[OrderBindings]) -> None:
    """Print the three pairs of files on which the model and the loader disagree most."""
    differences: Counter[tuple[str, str]] = Counter()
    for real, predicted in comparisons:
        for binding in real ^ predicted:
            side = "only real" if binding in real else "only model"
            files = f"from {Path(binding.user).name} to {Path(binding.provider).name}"
            differences[side, files] += 1
    for (side, files), count in differences.most_common(3):
        print(f"    {side}: {count} {files}")


def main(scenarios: list[str]) -> int:
    agreed = 0
    total = 0
    for case in choose(scenarios, with_slow=True)[0]:
        try:
            host.require(case)
            with environment(case) as python:
                pairs = [compare(python, order) for order in {case.modules, case.modules[::-1]}]
        except host.UnfitHostError as reason:
            print(f"{case.name}: not run: {reason}")
            continue
        both = sum(len(real & predicted) for real, predicted in pairs)
        either = sum(len(real | predicted) for real, predicted in pairs)
        agreed += both
        total += either
        print(f"{case.name}: {both} of {either}", flush=True)
        print_differences(pairs)
    print(f"The model agrees on {agreed} of {total} bindings: {agreed / max(total, 1):.2%}")
    return 0 if total and agreed >= TARGET * total else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
