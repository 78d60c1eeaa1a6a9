"""Two distributions own the same files."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.model import Fix
from wheelguard.prose import counted, listing
from wheelguard.rules.fixes import command
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.scene import Scene
from wheelguard.sources.distribution import Dist, is_native


def find(scene: Scene) -> Iterator[Hazard]:
    """Only files that differ count. It is likely to do harm when native code is among them."""
    seen = set()
    for dist in scene.distributions:
        for name, files in dist.overlaps.items():
            other = scene.catalog.site.distributions.get(name)
            if other and (pair := frozenset([dist, other])) not in seen:
                seen.add(pair)
                yield _hazard(scene, sorted(pair, key=lambda each: each.name), files)


def _hazard(scene: Scene, pair: list[Dist], files: tuple[str, ...]) -> Hazard:
    native = [file for file in files if is_native(file)]
    packages = {module.replace(".", "/") for dist in pair for module in dist.modules}
    code = [
        file
        for file in files
        if file.endswith(".py") and any(file.startswith((f"{top}/", f"{top}.")) for top in packages)
        # The parts of an old-style namespace package each bring their own marker.
        if not (file.endswith("/__init__.py") and len(files) == 1)
    ]
    names = [dist.name for dist in pair]
    both = listing([f"{dist.name} {dist.version}" for dist in pair])
    shown = list(dict.fromkeys([*native, *code, *files]))
    steps = command("pip", "uninstall", "--yes", *names), command("pip", "install", names[-1])
    return Hazard(
        rule="file-overlap",
        risk=Risk.LIKELY if native else Risk.POSSIBLE if code else Risk.LOW,
        summary=f"{listing(names)} overwrite each other's files",
        explanation=(
            f"{both} both install {counted(len(files), 'file')} with different contents "
            f"({listing(shown)}). The one that is installed last wins those, and the other's "
            "remaining files stay. Uninstalling either breaks both."
        ),
        distributions=tuple(names),
        is_portable=True,
        fixes=(
            Fix("uninstall", "user", "remove both, then install only one:\n" + "\n".join(steps)),
            *(
                Fix(
                    "rebuild",
                    "publisher",
                    "give the package a name of its own, or let one depend on the other",
                    distribution=name,
                )
                for name in names[:1]
            ),
        ),
        affects=frozenset(m for m, dist in scene.targets.items() if dist in pair)
        or frozenset(scene.targets),
        clues=frozenset(file.partition("/")[0].partition(".")[0] for file in (*native, *code)),
    )
