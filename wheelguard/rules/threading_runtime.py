"""OpenMP runtimes that cannot coexist, or one that is shared and unsafe after fork."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.actions.action import FixAction
from wheelguard.actions.process import PauseOpenMP, SpawnWorkers
from wheelguard.environment.distribution import Dist
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.process import RunAroundImport, SetVariable, Snippet
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

#: LLVM's runtime (and Intel's) aborts if it is loaded twice. GCC's hangs after a fork.
LLVM_OPENMP, GNU_OPENMP = "libomp", "libgomp"
_REFUSAL = PATTERNS["duplicate-openmp"]


def _runtimes(process: ProcessView) -> dict[str, list[BinaryFile]]:
    files = process.files
    return {
        family: [f for f in files if any(c.signature.family.name == family for c in f.libraries)]
        for family in (LLVM_OPENMP, GNU_OPENMP)
    }


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """A copy of LLVM's runtime tolerates no other."""
    for file in process.shared(_runtimes)[LLVM_OPENMP]:
        for is_imposed in (True, False):
            yield NameClaim(is_imposed, file.path, file.path, frozenset([LLVM_OPENMP]))
    for file in _users_of_the_hosts(process):
        yield NameClaim(False, file.path, "host", frozenset([LLVM_OPENMP]))


def _users_of_the_hosts(process: ProcessView) -> list[BinaryFile]:
    """List the files that take LLVM's runtime from a Mac whose own libraries were not read."""
    return [
        file
        for file in (process.files if process.system == "macos" else ())
        for name in file.native.needed
        if stem(name) == LLVM_OPENMP and not process.link(file, name)
    ]


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find duplicates of LLVM's runtime, and forks while GCC's runtime has threads."""
    runtimes = process.shared(_runtimes)
    is_refused = process.failure_saying(_REFUSAL) is not None
    if len(runtimes[LLVM_OPENMP]) > 1 or is_refused:
        yield _duplicates(process, runtimes[LLVM_OPENMP], is_refused=is_refused)
    for user in _users_of_the_hosts(process):
        yield from (_beside_the_hosts(process, user, each) for each in runtimes[LLVM_OPENMP][:1])
    results = process.results or ()
    # If a built-in probe forks and passes, that fork is harmless.
    forks = [f for r in results if r.failure or r.step.kind != "probe" for f in r.forks]
    for runtime in runtimes[GNU_OPENMP] if process.system == "linux" else ():
        if any(waiting is None or stem(runtime.name) in map(stem, waiting) for waiting in forks):
            yield _fork(process, runtime)


def _copy(file: BinaryFile) -> Copy:
    found = next(c for c in file.libraries if c.signature.family.name in (LLVM_OPENMP, GNU_OPENMP))
    return Copy(file.owner_name, found.signature.name, found.version, file.label)


def _duplicates(process: ProcessView, files: list[BinaryFile], *, is_refused: bool) -> Hazard:
    dists = [dist for dist in dict.fromkeys(process.loader_of(f.path) for f in files) if dist]
    dists = dists if len(files) > 1 else process.suspects_of(process.failure_saying(_REFUSAL))
    names = [dist.name for dist in dists]
    preload = files[0].path if files and files[0].owner and not files[0].owner.wheel else None
    # LD_PRELOAD is split at these characters. Other loaders bind each file to its own library.
    if preload and (" " in preload or ":" in preload or process.system != "linux"):
        preload = None
    advice = list(fixes.pin(dists, "all packages share one OpenMP runtime"))
    if preload:
        advice.insert(0, fixes.preload(process, "use one copy everywhere", preload))
    return Hazard(
        rule="threading-runtime",
        risk=Risk.LIKELY if is_refused else Risk.POSSIBLE,
        summary=f"more than one OpenMP runtime is loaded by {listing(names) or 'the process'}",
        explanation=(
            "LLVM's or Intel's runtime aborts the process when a second copy starts. "
            "KMP_DUPLICATE_LIB_OK only turns that check off, and can cause wrong results."
            + (f" The runtime is in {listing([file.label for file in files])}." if files else "")
        ),
        distributions=tuple(names),
        library=LLVM_OPENMP,
        copies=tuple(map(_copy, files)),
        fixes=(*advice, *(fixes.stop_bundling(f.owner, LLVM_OPENMP) for f in files if f.owner)),
        undo=SetVariable("LD_PRELOAD", preload) if preload else None,
        signs=FailureSigns(
            affects=process.targets_using(file.path for file in files),
            clues=frozenset([_REFUSAL]),
            is_decisive=is_refused,
        ),
    )


def _beside_the_hosts(process: ProcessView, user: BinaryFile, runtime: BinaryFile) -> Hazard:
    names = tuple(dict.fromkeys(file.owner.name for file in (user, runtime) if file.owner))
    return Hazard(
        rule="threading-runtime",
        risk=Risk.LOW,
        summary=f"{listing(names)} may load a bundled OpenMP runtime beside the Mac's own",
        explanation=(
            f"{user.label} takes libomp from outside its wheel, such as from Homebrew, and "
            f"{runtime.label} is a second copy. Whether the two work together depends on what "
            "the Mac has installed."
        ),
        distributions=names,
        library=LLVM_OPENMP,
        copies=(_copy(runtime),),
        identity=Identity(subjects=(*names, "host")),
        signs=FailureSigns(
            affects=process.targets_using([user.path, runtime.path]), clues=frozenset([_REFUSAL])
        ),
    )


def _fork(process: ProcessView, runtime: BinaryFile) -> Hazard:
    users = [path for path, bound in process.bindings.bound.items() if runtime.path in bound]
    dists = [dist for dist in dict.fromkeys(map(process.loader_of, users)) if dist]
    names = [dist.name for dist in dists]
    order = tuple(process.targets)
    rebuild = "call omp_pause_resource_all before a fork, or link LLVM's libomp"
    return Hazard(
        rule="threading-runtime",
        risk=Risk.LIKELY,
        summary=f"the process forks while the OpenMP threads of {listing(names)} exist",
        explanation=(
            f"{listing(names)} {'share' if len(names) > 1 else 'uses'} GCC's runtime "
            f"({runtime.label}). A forked child has none of the runtime's threads, so a "
            "parallel region in the child waits for them forever, whichever package started them."
        ),
        distributions=tuple(names),
        library=GNU_OPENMP,
        copies=(_copy(runtime),),
        fixes=(
            *_pausing(process, runtime, dists),
            SpawnWorkers(order=order),
            fixes.export(process, "run OpenMP with a single thread", "OMP_THREAD_LIMIT", "1"),
            *(fixes.rebuild(dist, rebuild) for dist in dists),
        ),
        undo=_without_threads_at_fork(runtime, order),
        signs=FailureSigns(affects=process.targets_using(users), outcomes=frozenset(["timeout"])),
    )


def _pausing(process: ProcessView, runtime: BinaryFile, dists: list[Dist]) -> Iterator[FixAction]:
    """Advise stopping the runtime's threads before each fork. They start again when needed."""
    if "omp_pause_resource_all" in runtime.native.exports:
        users = tuple(filter(None, map(process.module_of, dists)))
        yield PauseOpenMP(runtime.native.soname or runtime.name, users, order=process.order)


def _without_threads_at_fork(runtime: BinaryFile, order: tuple[str, ...]) -> Experiment:
    """Stop the runtime's threads before a fork. An old runtime cannot, so it gets no threads."""
    if "omp_pause_resource_all" not in runtime.native.exports or not order:
        return SetVariable("OMP_THREAD_LIMIT", "1")
    pause = f"ctypes.CDLL({runtime.path!r}).omp_pause_resource_all(1)"
    code = f"import ctypes, os; os.register_at_fork(before=lambda: {pause})"
    return RunAroundImport(order[-1], Snippet(after=code))
