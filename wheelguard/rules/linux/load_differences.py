"""Describe a whole load as the cause of a failure that no single binding or setting explains."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.actions import snippets
from wheelguard.environment.distribution import Owner
from wheelguard.experiments.bindings import Unbind
from wheelguard.experiments.experiment import combine
from wheelguard.experiments.process import RunAroundImport
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import GlobalLoad
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.names import symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing


def global_loads(process: ProcessView) -> Iterator[Hazard]:
    """Yield a hazard for each global load in which other packages find a symbol.

    They may look for it with ``dlsym`` or a weak reference, and have no copy of their own.
    """
    for load in process.bindings.global_loads:
        opener, found = process.caller(load), list(_lookups(process, load))
        if opener is None or not found:
            continue
        users = list(dict.fromkeys(user for user, _, _ in found))
        victims = [dist.name for dist in dict.fromkeys(map(process.loader_of, users)) if dist]
        symbols = tuple(sorted({name for _, _, names in found for name in names}))
        unbinds = (
            Unbind(moment, provider, names)
            for user, provider, names in found
            for moment in dict.fromkeys([process.bindings.objects[user].cause.opened, None])
        )
        name = str(load.root).rpartition("/")[2]
        yield Hazard(
            rule="global-load",
            risk=Risk.POSSIBLE,
            summary=f"{opener.name} opens {name} with RTLD_GLOBAL",
            explanation=(
                f"{load.cause.location or f'The native code of {opener.name}'} puts the file into "
                f"the global scope. The code of {listing(victims) or 'other packages'} then finds "
                f"{symbol_listing(symbols)} there."
            ),
            distributions=tuple(dict.fromkeys([opener.name, *victims])),
            symbols=symbols,
            location=load.cause.location,
            fixes=tuple(fixes.load_locally(process, load)),
            reorder=process.reordering(process.module_for(users[0]), load.cause.target),
            undo=combine(unbinds).described_as("other packages cannot find these symbols"),
            identity=Identity(subjects=(opener.name,)),
            signs=FailureSigns(affects=process.targets_using(users)),
        )


def _lookups(
    process: ProcessView, load: GlobalLoad
) -> Iterator[tuple[str, BinaryFile, frozenset[str]]]:
    for user in process.bindings.objects:
        bound = process.bindings.bound.get(user, {})
        for provider in filter(None, map(process.catalog.get, bound.keys() & set(load.paths))):
            is_other = process.loader_of(user) not in (None, process.caller(load))
            if is_other and process.is_apart(user, provider.path):
                yield user, provider, bound[provider.path]


def added_files(process: ProcessView, passing: ProcessView | None) -> Iterator[Hazard]:
    """Yield a hazard for each file that Python opens for a package that a passing process lacks.

    With no passing process, those are the packages that are not seen to fail. Only their ``ctypes``
    loads count then, since there are many extension modules, and few can be left out.
    """
    spared: set[Owner | None] = {*passing.distributions} if passing else set()
    for failure in () if passing else process.failures:
        spared |= {*failure.site.called, *failure.site.used, *failure.site.native.values()}
        spared.update(process.suspects_of(failure) if failure.step.kind != "script" else ())
    for file in process.files:
        cause, dist = process.bindings.objects[file.path].cause, process.loader_of(file.path)
        dist = dist or process.author(cause.location)
        is_opened = (cause.opened or "").rpartition("/")[2] in file.names
        if not (is_opened and cause.target and dist) or dist in spared:
            continue
        if cause.route == "ctypes":
            lines = snippets.around("skip-library", name=file.name)
        elif cause.route == "import" and passing:
            module = file.label.partition(".")[0].replace("/", ".")
            lines = snippets.around("skip-module", name=module)
        else:
            continue
        # Without the file, other Python code runs too. An unused load tells the two apart.
        loading = RunAroundImport(cause.target, snippets.around("open-first", name=file.path))
        side_effects = loading, RunAroundImport(cause.target, lines)
        skipping = RunAroundImport(cause.target, lines, side_effects)
        yield Hazard(
            rule="process-state",
            risk=Risk.POSSIBLE,
            summary=f"importing {dist.name} loads {file.name}, which changes the process",
            explanation=(
                f"Code in {file.label} or its dependencies runs when the file is loaded. "
                "Restoring the settings that wheelguard knows does not reverse its effect."
            ),
            distributions=(dist.name,),
            copies=(Copy(file.owner_name, None, None, file.label),),
            location=cause.location,
            fixes=(fixes.rebuild(dist, f"load {file.name} only when it is needed"),),
            undo=skipping.described_as("the file is not loaded"),
            identity=Identity(subjects=(dist.name, f"load of {file.name.partition('.')[0]}")),
            signs=FailureSigns(affects=frozenset(process.targets)),
        )
