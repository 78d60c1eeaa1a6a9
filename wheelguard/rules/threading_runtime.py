"""OpenMP runtimes that cannot coexist, and threads of any library that a fork leaves behind."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from wheelguard.actions.action import FixAction
from wheelguard.actions.process import ChangeStartMethod, ManualStep, PauseOpenMP, SpawnWorkers
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Failure, Spawning
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.process import RunAroundImport, SetVariable, Snippet
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.parties import distinct, plain_copy
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

#: LLVM's runtime, which Intel also ships, aborts if it is loaded twice.
_LLVM_OPENMP = "libomp"
#: GCC's runtime hangs in the child of a fork.
_GNU_OPENMP = "libgomp"
#: The message with which LLVM's runtime aborts.
_REFUSAL = PATTERNS["duplicate-openmp"]
#: The function of OpenMP 5.0 that stops a runtime's threads. They start again when needed.
_PAUSE_FUNCTION = "omp_pause_resource_all"

_ADVICE_WITHOUT_EXPERIMENT = {
    Spawning.NEEDS_MAIN_GUARD: (
        'start workers with "spawn" or "forkserver", and put the script\'s own work under '
        'if __name__ == "__main__"'
    ),
    Spawning.NO_START_METHOD: (
        'start workers as new processes, as multiprocessing does with "spawn" or "forkserver"'
    ),
}


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield the claims of the copies of LLVM's runtime, each of which tolerates no other."""
    names = frozenset([_LLVM_OPENMP])
    for file in process.shared(_llvm_runtimes):
        yield NameClaim(is_imposed=True, path=file.path, copy=file.path, names=names)
        yield NameClaim(is_imposed=False, path=file.path, copy=file.path, names=names)
    for file in _users_of_host_runtime(process):
        yield NameClaim(is_imposed=False, path=file.path, copy="host", names=names)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find duplicates of LLVM's runtime, and forks while a library has threads."""
    llvm_runtimes = process.shared(_llvm_runtimes)
    refusal = process.failure_saying(_REFUSAL)
    if len(llvm_runtimes) > 1 or refusal:
        yield _duplicates_hazard(process, llvm_runtimes, refusal)

    if llvm_runtimes:
        for user in _users_of_host_runtime(process):
            yield _host_runtime_hazard(process, user, llvm_runtimes[0])

    if process.system == "linux" and process.is_observed:
        yield from _fork_hazards(process)


def _fork_hazards(process: ProcessView) -> Iterator[Hazard]:
    """Find the files in which a fork hung. GCC's runtime is known to be unsafe, hang or not."""
    hung_in = _files_with_lost_threads(process)
    for runtime in _files_with(process, _GNU_OPENMP):
        if runtime in hung_in:
            hazard = _fork_hazard(process, runtime)
            yield _seen_to_hang(hazard, hung_in.pop(runtime))
        elif _forks_with_threads(process, runtime):
            yield _fork_hazard(process, runtime)

    for file, failures in hung_in.items():
        # Python code may have opened a library of the system.
        target = process.bindings.objects[file.path].cause.target
        if dist := process.loader_of(file.path) or process.targets.get(target or ""):
            spawning = failures[0].lost_threads[0].spawning
            yield _seen_to_hang(_lost_threads_hazard(process, file, dist, spawning), failures)


def _files_with_lost_threads(process: ProcessView) -> dict[BinaryFile, list[Failure]]:
    """Return each file in which a forked worker hung, with the failures that came of that."""
    site = process.catalog.site
    hung_in: dict[BinaryFile, list[Failure]] = {}
    for failure in process.failures:
        for lost in failure.lost_threads:
            for file in process.files:
                if site.identity(file.path) == site.identity(lost.file):
                    hung_in.setdefault(file, []).append(failure)
    return hung_in


def _seen_to_hang(hazard: Hazard, failures: list[Failure]) -> Hazard:
    """Tie a hazard to some failures. A parent can report its worker's hang in any way."""
    signs = FailureSigns(
        affects=hazard.signs.affects,
        is_decisive=True,
        failed_steps=frozenset(failure.step.name for failure in failures),
    )
    return dataclasses.replace(hazard, signs=signs)


def _lost_threads_hazard(
    process: ProcessView, file: BinaryFile, dist: Dist, spawning: Spawning
) -> Hazard:
    explanation = (
        f"Threads of {file.label} existed when the process forked, and a fork copies only the "
        "thread that calls it. The worker was seen to wait in that same file, with none of those "
        "threads, until it was stopped."
    )
    actions: list[FixAction] = []
    undo = None
    if spawning is Spawning.POSSIBLE:
        spawn = ChangeStartMethod(order=process.order)
        actions.append(spawn)
        undo = spawn.experiment().described_as("the workers are spawned and not forked")
    else:
        actions.append(ManualStep(_ADVICE_WITHOUT_EXPERIMENT[spawning]))
    actions.append(fixes.rebuild(dist, "start new threads after a fork, with pthread_atfork"))

    return Hazard(
        rule="threading-runtime",
        risk=Risk.LIKELY,
        summary=f"the forked worker waits for threads of {dist.name} that it does not have",
        explanation=explanation,
        distributions=(dist.name,),
        copies=(plain_copy(file),),
        fixes=tuple(actions),
        undo=undo,
        identity=Identity(subjects=(dist.name, "fork")),
        signs=FailureSigns(affects=process.targets_using([file.path])),
    )


def _llvm_runtimes(process: ProcessView) -> list[BinaryFile]:
    return _files_with(process, _LLVM_OPENMP)


def _files_with(process: ProcessView, family: str) -> list[BinaryFile]:
    """List the loaded files that have a copy of a library, or of a variant of that library."""
    files = []
    for file in process.files:
        if any(copy.signature.family.name == family for copy in file.libraries):
            files.append(file)
    return files


def _users_of_host_runtime(process: ProcessView) -> list[BinaryFile]:
    """List the files that take LLVM's runtime from a Mac whose own libraries were not read."""
    if process.system != "macos":
        return []
    users = []
    for file in process.files:
        for name in file.native.needed:
            if stem(name) == _LLVM_OPENMP and not process.link(file, name):
                users.append(file)
    return users


def _forks_with_threads(process: ProcessView, runtime: BinaryFile) -> bool:
    """Say whether a real process has forked while threads may have been waiting in a runtime."""
    assert process.results is not None
    for result in process.results:
        if result.step.kind == "probe" and not result.failure:
            # If a built-in probe forks and passes, that fork is harmless.
            continue
        for waiting_in in result.forks:
            if waiting_in is None:  # it is not known where the threads were
                return True
            if any(stem(file) == stem(runtime.name) for file in waiting_in):
                return True
    return False


def _runtime_copy(file: BinaryFile) -> Copy:
    """Describe the OpenMP runtime in a file for a finding."""
    families = (_LLVM_OPENMP, _GNU_OPENMP)
    runtime = next(copy for copy in file.libraries if copy.signature.family.name in families)
    return Copy(file.owner_name, runtime.signature.name, runtime.version, file.label)


def _duplicates_hazard(
    process: ProcessView, runtimes: list[BinaryFile], refusal: Failure | None
) -> Hazard:
    if len(runtimes) > 1:
        dists = distinct(process.loader_of(file.path) for file in runtimes)
    else:
        # The message shows a second copy, but no file was recognised as that copy.
        dists = process.suspects_of(refusal)
    names = [dist.name for dist in dists]
    who = listing(names) if names else "the process"

    explanation = (
        "LLVM's or Intel's runtime aborts the process when a second copy starts. "
        "KMP_DUPLICATE_LIB_OK only turns that check off, and can cause wrong results."
    )
    if runtimes:
        explanation += f" The runtime is in {listing([file.label for file in runtimes])}."

    actions: list[FixAction] = []
    undo = None
    if runtimes and _can_preload(process, runtimes[0]):
        actions.append(fixes.preload(process, "use one copy everywhere", runtimes[0].path))
        undo = SetVariable("LD_PRELOAD", runtimes[0].path)
    actions += fixes.pin(dists, "all packages share one OpenMP runtime")
    for file in runtimes:
        if file.owner:
            actions.append(fixes.stop_bundling(file.owner, _LLVM_OPENMP))

    signs = FailureSigns(
        affects=process.targets_using(file.path for file in runtimes),
        clues=frozenset([_REFUSAL]),
        is_decisive=refusal is not None,
    )
    return Hazard(
        rule="threading-runtime",
        risk=Risk.LIKELY if refusal else Risk.POSSIBLE,
        summary=f"more than one OpenMP runtime is loaded by {who}",
        explanation=explanation,
        distributions=tuple(names),
        library=_LLVM_OPENMP,
        copies=tuple(_runtime_copy(file) for file in runtimes),
        fixes=tuple(actions),
        undo=undo,
        signs=signs,
    )


def _can_preload(process: ProcessView, runtime: BinaryFile) -> bool:
    """Say whether LD_PRELOAD can make every package use one distribution's copy of the runtime."""
    if process.system != "linux":
        # The other loaders bind each file to its own library.
        return False
    if runtime.owner is None:
        return False
    if runtime.owner.wheel:
        # The wheel is not installed, so the user has no such path.
        return False
    # LD_PRELOAD is split at these characters.
    return " " not in runtime.path and ":" not in runtime.path


def _host_runtime_hazard(process: ProcessView, user: BinaryFile, runtime: BinaryFile) -> Hazard:
    names = [dist.name for dist in distinct([user.owner, runtime.owner])]
    explanation = (
        f"{user.label} takes libomp from outside its wheel, such as from Homebrew, and "
        f"{runtime.label} is a second copy. Whether the two work together depends on what "
        "the Mac has installed."
    )
    affected = process.targets_using([user.path, runtime.path])
    return Hazard(
        rule="threading-runtime",
        risk=Risk.LOW,
        summary=f"{listing(names)} may load a bundled OpenMP runtime beside the Mac's own",
        explanation=explanation,
        distributions=tuple(names),
        library=_LLVM_OPENMP,
        copies=(_runtime_copy(runtime),),
        identity=Identity(subjects=(*names, "host")),
        signs=FailureSigns(affects=affected, clues=frozenset([_REFUSAL])),
    )


def _fork_hazard(process: ProcessView, runtime: BinaryFile) -> Hazard:
    users = [path for path, bound in process.bindings.bound.items() if runtime.path in bound]
    dists = distinct(process.loader_of(path) for path in users)
    names = [dist.name for dist in dists]
    verb = "share" if len(names) > 1 else "uses"
    explanation = (
        f"{listing(names)} {verb} GCC's runtime ({runtime.label}). A forked child has none of the "
        "runtime's threads, so a parallel region in the child waits for them forever, whichever "
        "package started them."
    )
    return Hazard(
        rule="threading-runtime",
        risk=Risk.LIKELY,
        summary=f"the process forks while the OpenMP threads of {listing(names)} exist",
        explanation=explanation,
        distributions=tuple(names),
        library=_GNU_OPENMP,
        copies=(_runtime_copy(runtime),),
        fixes=_fork_fixes(process, runtime, dists),
        undo=_without_threads_at_fork(runtime, process.order),
        signs=FailureSigns(affects=process.targets_using(users), outcomes=frozenset(["timeout"])),
    )


def _fork_fixes(
    process: ProcessView, runtime: BinaryFile, dists: list[Dist]
) -> tuple[FixAction, ...]:
    actions: list[FixAction] = []
    if _PAUSE_FUNCTION in runtime.native.exports:
        modules = (process.module_of(dist) for dist in dists)
        users = tuple(module for module in modules if module)
        soname = runtime.native.soname or runtime.name
        actions.append(PauseOpenMP(soname, users, order=process.order))
    actions.append(SpawnWorkers(order=process.order))
    goal = "run OpenMP with a single thread"
    actions.append(fixes.export(process, goal, variable="OMP_THREAD_LIMIT", value="1"))
    change = f"call {_PAUSE_FUNCTION} before a fork, or link LLVM's libomp"
    actions.extend(fixes.rebuild(dist, change) for dist in dists)
    return tuple(actions)


def _without_threads_at_fork(runtime: BinaryFile, order: tuple[str, ...]) -> Experiment:
    """Stop the runtime's threads before a fork. An old runtime cannot, so it gets no threads."""
    if _PAUSE_FUNCTION not in runtime.native.exports or not order:
        return SetVariable("OMP_THREAD_LIMIT", "1")
    pause = f"ctypes.CDLL({runtime.path!r}).{_PAUSE_FUNCTION}(1)"  # 1 is omp_pause_soft
    code = f"import ctypes, os; os.register_at_fork(before=lambda: {pause})"
    return RunAroundImport(order[-1], Snippet(after=code))
