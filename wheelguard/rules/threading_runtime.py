"""OpenMP runtimes that cannot coexist, or one that is shared and unsafe after fork."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.inventory.catalog import Native
from wheelguard.inventory.signature import stem
from wheelguard.model import Apply, Copy, Fix
from wheelguard.prose import listing
from wheelguard.rules import fixes
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.scene import Scene
from wheelguard.rules.undo import Undo

#: LLVM's runtime, with Intel's, aborts when it meets itself. GCC's does not restart after a fork.
_JEALOUS, _FRAGILE = "libomp", "libgomp"
_REFUSAL = "OMP: Error #15"


def _runtimes(scene: Scene) -> dict[str, list[Native]]:
    files = list(filter(None, map(scene.catalog.get, scene.bindings.objects)))
    return {
        family: [f for f in files if any(c.signature.family.name == family for c in f.libraries)]
        for family in (_JEALOUS, _FRAGILE)
    }


def suspects(first: Scene, second: Scene) -> bool:
    """Each brings another copy of the runtime that tolerates none."""
    ours, theirs = (set(scene.shared(_runtimes)[_JEALOUS]) for scene in (first, second))
    return bool(ours - theirs and theirs - ours)


def find(scene: Scene) -> Iterator[Hazard]:
    """Several copies of GCC's runtime are harmless, and so is a fork before its first use."""
    runtimes = scene.shared(_runtimes)
    is_refused = scene.failure_saying(_REFUSAL) is not None
    if len(runtimes[_JEALOUS]) > 1 or is_refused:
        yield _duplicates(scene, runtimes[_JEALOUS], is_refused=is_refused)
    results = scene.execution.results if scene.execution else ()
    # A built-in probe that forks and passes has shown that it does no harm there.
    forks = [f for r in results if r.failed or r.step.kind != "probe" for f in r.forks]
    for runtime in runtimes[_FRAGILE]:
        if any(waiting is None or stem(runtime.name) in map(stem, waiting) for waiting in forks):
            yield _fork(scene, runtime)


def _copy(file: Native) -> Copy:
    found = next(c for c in file.libraries if c.signature.family.name in (_JEALOUS, _FRAGILE))
    return Copy(file.owner_name, found.signature.name, found.version, file.label)


def _duplicates(scene: Scene, files: list[Native], *, is_refused: bool) -> Hazard:
    dists = [dist for dist in dict.fromkeys(scene.loader_of(f.path) for f in files) if dist]
    dists = dists if len(files) > 1 else scene.suspects_of(scene.failure_saying(_REFUSAL))
    names = [dist.name for dist in dists]
    preload = files[0].path if files and files[0].owner and not files[0].owner.wheel else None
    if preload and (" " in preload or ":" in preload):  # LD_PRELOAD is split at these
        preload = None
    advice = [fixes.pin(dists, "that share one OpenMP runtime")]
    if preload:
        advice.insert(
            0, fixes.setting(scene, "preload", "make one copy serve all", "LD_PRELOAD", preload)
        )
    return Hazard(
        rule="threading-runtime",
        risk=Risk.LIKELY if is_refused else Risk.POSSIBLE,
        summary=f"{listing(names)} load{'s' * (len(names) == 1)} rival OpenMP runtimes",
        explanation=(
            f"LLVM's or Intel's runtime is loaded twice ({listing([f.label for f in files])}). "
            "The second copy to start aborts the process. KMP_DUPLICATE_LIB_OK only turns that "
            "check off, and can give wrong results."
        ),
        distributions=tuple(names),
        library=_JEALOUS,
        copies=tuple(map(_copy, files)),
        fixes=(*advice, *(fixes.stop_bundling(f.owner, _JEALOUS) for f in files if f.owner)),
        affects=scene.targets_using(file.path for file in files),
        clues=frozenset([_REFUSAL]),
        is_admitted=is_refused,
        undo=Undo(env={"LD_PRELOAD": preload}) if preload else None,
    )


def _fork(scene: Scene, runtime: Native) -> Hazard:
    users = [path for path, bound in scene.bindings.bound.items() if runtime.path in bound]
    dists = [dist for dist in dict.fromkeys(map(scene.loader_of, users)) if dist]
    names = [dist.name for dist in dists]
    order = tuple(scene.targets)
    spawn = "import multiprocessing\nmultiprocessing.set_start_method('spawn', force=True)\n"
    return Hazard(
        rule="threading-runtime",
        risk=Risk.LIKELY,
        summary=f"the process forks while the OpenMP threads of {listing(names)} exist",
        explanation=(
            f"{listing(names)} {'share' if len(names) > 1 else 'uses'} GCC's runtime "
            f"({runtime.label}). Its threads do not survive a fork, and it does not notice: a "
            "parallel region in the child waits for them for ever, whoever started them."
        ),
        distributions=tuple(names),
        library=_FRAGILE,
        copies=(_copy(runtime),),
        fixes=(
            Fix(
                "environment",
                "user",
                f"start workers without fork:\n{spawn}".rstrip(),
                apply=Apply(order, prelude=spawn),
            ),
            fixes.setting(
                scene, "environment", "or do without its threads", "OMP_THREAD_LIMIT", "1"
            ),
            *(
                fixes.rebuild(
                    dist, "call omp_pause_resource_all before a fork, or link LLVM's libomp"
                )
                for dist in dists
            ),
        ),
        affects=scene.targets_using(users),
        outcomes=frozenset(["timeout"]),
        undo=_without_threads_at_fork(runtime, order),
    )


def _without_threads_at_fork(runtime: Native, order: tuple[str, ...]) -> Undo:
    """Stop its threads just for the fork. An old runtime cannot, and must go without them."""
    if "omp_pause_resource_all" not in runtime.elf.symbols.exports or not order:
        return Undo(env={"OMP_THREAD_LIMIT": "1"})
    pause = f"ctypes.CDLL({runtime.path!r}).omp_pause_resource_all(1)"
    code = f"import ctypes, os; os.register_at_fork(before=lambda: {pause})"
    return Undo(around=((order[-1], "", code),))
