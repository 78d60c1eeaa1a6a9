"""The one list of rules: those for a process, and those for a publisher's wheel."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from wheelguard.binary.native_file import System
from wheelguard.rules import (
    binding_registry,
    file_overlap,
    missing_capability,
    numpy_abi,
    process_state,
    registry_layout,
    threading_runtime,
    version_mismatch,
)
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import Hazard, Scope
from wheelguard.rules.linux import (
    changed_soname,
    executable_stack,
    global_load,
    interposed_library,
    soname_clash,
    split_library,
    static_tls,
    system_library_capture,
    unique_symbol,
)
from wheelguard.rules.macos import (
    duplicate_class,
    flat_lookup,
    install_name_clash,
    weak_definitions,
)
from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.publisher import (
    leaked_symbols,
    missing_dll,
    missing_library,
    outside_path,
    packed_binary,
    unmangled_dll,
    unmangled_soname,
    unsafe_binary,
)
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.rules.windows import dll_clash


@dataclass(frozen=True)
class ProcessRule:
    """A rule that looks at one process."""

    #: None stands for every system.
    system: System | None
    find: Callable[[ProcessView], Iterable[Hazard]]
    #: Gives the names that one target contends for alone, so that suspect pairs can be chosen.
    claims: Callable[[ProcessView], Iterable[NameClaim]] | None = None


@dataclass(frozen=True)
class PublisherRule:
    """A rule that looks at the files of one distribution."""

    system: System | None
    find: Callable[[DistributionView], Iterable[Hazard]]


#: Of two rules that explain a failure equally well, the earlier one wins.
PROCESS_RULES = (
    ProcessRule("linux", soname_clash.find, soname_clash.claims),
    ProcessRule("linux", unique_symbol.find, unique_symbol.claims),
    ProcessRule("linux", system_library_capture.find, system_library_capture.claims),
    ProcessRule("linux", split_library.find, split_library.claims),
    ProcessRule("linux", interposed_library.find),  # the claims of split_library cover it
    ProcessRule("windows", dll_clash.find, dll_clash.claims),
    ProcessRule("macos", install_name_clash.find, install_name_clash.claims),
    ProcessRule("macos", weak_definitions.find, weak_definitions.claims),
    ProcessRule("macos", flat_lookup.find, flat_lookup.claims),
    ProcessRule("macos", duplicate_class.find, duplicate_class.claims),
    ProcessRule("linux", static_tls.find, static_tls.claims),
    ProcessRule("linux", executable_stack.find),
    ProcessRule(None, threading_runtime.find, threading_runtime.claims),
    ProcessRule(None, binding_registry.find),
    ProcessRule("linux", registry_layout.find),
    ProcessRule(None, numpy_abi.find),
    ProcessRule("linux", changed_soname.find),
    ProcessRule(None, version_mismatch.find),
    ProcessRule(None, file_overlap.find),
    ProcessRule(None, process_state.find),
    ProcessRule(None, missing_capability.find),
    ProcessRule("linux", global_load.find),
)

PUBLISHER_RULES = (
    PublisherRule("linux", missing_library.find),
    PublisherRule("linux", leaked_symbols.find),
    PublisherRule("linux", unmangled_soname.find),
    PublisherRule("linux", unsafe_binary.find),
    PublisherRule("windows", missing_dll.find),
    PublisherRule("windows", unmangled_dll.find),
    PublisherRule("macos", outside_path.find),
    PublisherRule(None, packed_binary.find),
)


def find_hazards(process: ProcessView) -> tuple[Hazard, ...]:
    """Return the hazards that the rules of its system find in one process."""
    hazards: list[Hazard] = []
    for rule in PROCESS_RULES:
        if rule.system in (None, process.system):
            hazards += rule.find(process)
    return tuple(hazards)


def find_claims(process: ProcessView) -> Iterator[tuple[int, NameClaim]]:
    """Yield the claims in the process of one target, each after the number of its rule."""
    for number, rule in enumerate(PROCESS_RULES):
        if rule.claims is None or rule.system not in (None, process.system):
            continue
        for claim in rule.claims(process):
            if claim.names:
                yield number, claim


def audit(view: DistributionView) -> tuple[Hazard, ...]:
    """Return the hazards that the publishers' rules find in a distribution."""
    hazards: list[Hazard] = []
    for rule in PUBLISHER_RULES:
        if rule.system in (None, view.search.system):
            hazards += rule.find(view)
    return tuple(dataclasses.replace(hazard, scope=Scope.WHEEL) for hazard in hazards)
