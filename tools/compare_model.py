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

from wheelguard.commands.matrix import host
from wheelguard.commands.matrix.environment import environment
from wheelguard.commands.matrix.scenario import collect
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.execution.order_executor import OrderExecutor
from wheelguard.execution.records import Job
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.bindings import Bindings, Open
from wheelguard.loader.hosts import model_of
from wheelguard.rules.process_view import ProcessView

TARGET = 0.99

Binding = tuple[str, str, str]


def opens_of(trace: Bindings) -> list[Open]:
    """The calls of ``dlopen`` behind a trace."""
    made_global = {load.root: load for load in trace.global_loads}
    roots = [o for o in trace.objects.values() if o.path == o.root != trace.executable]
    timed = [(each.time, Open(each.path)) for each in roots]
    timed += [(load.time, Open(root, is_global=True)) for root, load in made_global.items()]
    return [call for _, call in sorted(timed, key=lambda pair: pair[0])]


def crossing(scene: ProcessView) -> set[Binding]:
    """Those that a relocation asks for: the trace also shows calls of ``dlsym``."""
    return {
        (user, provider, symbol)
        for user, providers in scene.bindings.bound.items()
        if (file := scene.catalog.get(user))
        for provider, symbols in providers.items()
        if scene.owner(user) is not scene.owner(provider) and not scene.is_runtime(provider)
        for symbol in symbols & file.elf.symbols.references
    }


def compare(python: Path, order: tuple[str, ...]) -> tuple[set[Binding], set[Binding]]:
    """The real and the predicted bindings of one order."""
    interpreter = find_interpreter(str(python), isolated=True)
    site = installed(interpreter)
    place, model = Environment(interpreter, site), model_of(interpreter, Catalog(site))
    with tempfile.TemporaryDirectory() as folder:
        executor = OrderExecutor(place, model.search, Path(folder), timeout=300, is_scratch=True)
        [execution] = executor.run(Job(order), traced=True)
    trace = execution.bindings
    assert trace is not None
    real = crossing(ProcessView({}, trace, model.search))
    predicted = crossing(ProcessView({}, model.predict(opens_of(trace)), model.search))
    if execution.failures:  # the loader gave up within the last load, and the model goes on
        last = list(trace.objects.values())[-1].root
        cut = {path for path, loaded in trace.objects.items() if loaded.root == last}
        predicted = {binding for binding in predicted if binding[0] not in cut or binding in real}
    return real, predicted


def main(scenarios: list[str]) -> int:
    agreed = total = 0
    for case in collect(scenarios or ["matrix"], everything=True)[0]:
        try:
            host.require(case)
            with environment(case) as python:
                pairs = [compare(python, order) for order in {case.modules, case.modules[::-1]}]
        except host.CannotRunError as reason:
            print(f"{case.name}: not run: {reason}")
            continue
        both = sum(len(real & predicted) for real, predicted in pairs)
        either = sum(len(real | predicted) for real, predicted in pairs)
        agreed, total = agreed + both, total + either
        print(f"{case.name}: {both} of {either}", flush=True)
        differences = Counter(
            ("only real" if each in real else "only model", *(Path(p).name for p in each[:2]))
            for real, predicted in pairs
            for each in real ^ predicted
        )
        for (side, user, provider), count in differences.most_common(3):
            print(f"    {side}: {count} from {user} to {provider}")
    print(f"The model agrees on {agreed} of {total} bindings: {agreed / max(total, 1):.2%}")
    return 0 if total and agreed >= TARGET * total else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
