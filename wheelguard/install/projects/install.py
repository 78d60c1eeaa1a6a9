"""Install the packages that some files list into a scratch environment, building if needed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.environment import layout
from wheelguard.errors import WheelguardError
from wheelguard.install import scratch
from wheelguard.install.projects.batches import Batch
from wheelguard.text.prose import listing


def install(
    folder: Path, batches: Sequence[Batch], requirements: Sequence[str], replaced: Collection[str]
) -> None:
    """Install the batches, and the requirements with the last of them.

    The distributions in ``replaced`` may differ from a lock file.
    """
    for batch in batches:
        more = requirements if batch is batches[-1] else ()
        sources = [*batch.files, *more]
        with keeping_versions(folder, sources, replaced if more else ()), batch.naming_originals():
            if sources:
                scratch.uv(
                    *("pip", "install", f"--python={folder / layout.PYTHON}"),
                    *(*batch.with_sources(), "--", *more),
                    failure=f"could not install {', '.join(sources)}",
                    home=batch.home,
                )
    if files := [file for batch in batches for file in batch.files]:
        require_packages(folder, files)


@contextmanager
def keeping_versions(
    folder: Path, sources: Sequence[str], replaced: Collection[str] = ()
) -> Iterator[None]:
    """Raise if the enclosed install changes a version that an earlier lock file chose."""
    before = _versions(folder)
    yield
    after = _versions(folder)
    for name, version in before.items():
        if after.get(name) != version and name not in replaced:
            raise WheelguardError(
                f"{name} is locked at {version}, but {after.get(name)} is needed for "
                f"{listing(sources)}"
            )


def require_packages(folder: Path, files: Sequence[str]) -> None:
    """Raise if nothing was installed. An empty file usually comes from a failed export."""
    if not _versions(folder):
        raise WheelguardError(f"there is no requirement for this interpreter in {listing(files)}")


def _versions(folder: Path) -> dict[str, str]:
    infos = sorted(folder.glob(f"{layout.SITE_PACKAGES}/*.dist-info"))
    pairs = (info.stem.rpartition("-") for info in infos)
    return {canonicalize_name(name): version for name, _, version in pairs}
