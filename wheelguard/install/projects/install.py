"""Install the packages that some files list into a scratch environment, building if needed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.environment import layout, wheels
from wheelguard.errors import WheelguardError
from wheelguard.install import scratch
from wheelguard.install.projects.batches import InstallBatch
from wheelguard.install.projects.resolver_settings import sparing
from wheelguard.text.prose import listing


def install(
    folder: Path,
    batches: Sequence[InstallBatch],
    requirements: Sequence[str],
    replaced: Collection[str],
) -> None:
    """Install the batches, and the requirements together with the last batch.

    The requirements may change the locked version of the distributions in ``replaced``.
    """
    files: list[str] = []
    for batch in batches:
        files += batch.files
        if requirements and batch is batches[-1]:
            _install_batch(folder, batch, requirements, replaced)
        elif batch.files:
            _install_batch(folder, batch)
    if files:
        require_packages(folder, files)


def _install_batch(
    folder: Path,
    batch: InstallBatch,
    requirements: Sequence[str] = (),
    replaced: Collection[str] = (),
) -> None:
    sources = [*batch.files, *requirements]
    failure = f"could not install {', '.join(sources)}"
    with keeping_versions(folder, sources, replaced), batch.naming_originals():
        options = [f"--python={folder / layout.PYTHON}", *batch.prepare_everything()]
        # What the user has typed is tested, even if the project overrides or excludes the package.
        typed_names = {wheels.requirement_name(requirement) or "" for requirement in requirements}
        settings = sparing(batch.settings, {*typed_names, *replaced})

        def run_uv(*further_options: str) -> None:
            arguments = ["pip", "install", *options, *further_options, "--", *requirements]
            scratch.uv(*arguments, failure=failure, home=batch.home, settings=settings)

        if batch.copier.prefers_wheels:
            # uv has no --prefer-binary. Wheels alone give the same result, if they are enough.
            with suppress(WheelguardError):
                run_uv("--only-binary=:all:")
                return
        run_uv()


@contextmanager
def keeping_versions(
    folder: Path, sources: Sequence[str], replaced: Collection[str] = ()
) -> Iterator[None]:
    """Raise if the enclosed install changes a version that an earlier lock file chose."""
    before = installed_versions(folder)
    yield
    after = installed_versions(folder)
    for name, version in before.items():
        if after.get(name) != version and name not in replaced:
            raise WheelguardError(
                f"{name} is locked at {version}, but {after.get(name)} is needed for "
                f"{listing(sources)}"
            )


def require_packages(folder: Path, files: Sequence[str]) -> None:
    """Raise if nothing was installed. An empty file usually comes from a failed export."""
    if not installed_versions(folder):
        raise WheelguardError(f"there is no requirement for this interpreter in {listing(files)}")


def installed_versions(folder: Path) -> dict[str, str]:
    """Return the version of each distribution in a scratch environment."""
    versions: dict[str, str] = {}
    for info in sorted(folder.glob(f"{layout.SITE_PACKAGES}/*.dist-info")):
        name, _, version = info.stem.rpartition("-")
        versions[canonicalize_name(name)] = version
    return versions
