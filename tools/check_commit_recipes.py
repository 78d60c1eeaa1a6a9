"""Run the manual's pre-commit hook and its job with a cache: part of ``nox -s recipes``.

The packages come from an index on this machine, which records the downloads.
"""

import dataclasses
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import yaml
from check_recipes import ROOT, blocks, require, run

sys.path.append(str(ROOT))

from tests.support.lab import Lab
from tests.support.served_index import ServedIndex, served_index
from tests.support.specimens import tally

PAGE = ROOT / "docs/projects.md"
GIT = "git -c user.name=tester -c user.email=tester@example.org"
PROJECT = """\
[project]
name = "app"
version = "1"
requires-python = ">=3.10"
dependencies = ["old==VERSION", "new"]
"""


def recipe_with(text: str) -> str:
    [recipe] = [block for block in blocks(PAGE, "yaml") if text in block]
    return recipe


def publish_packages(index: ServedIndex, lab: Lab) -> None:
    """Release 2.0 of ``old`` opens its library globally, and so harms ``new``."""
    harmful = dataclasses.replace(tally(lab, "old", 1, "RTLD_GLOBAL"), version="2.0")
    for package in (tally(lab, "old", 1), harmful, tally(lab, "new", 2)):
        index.publish(lab.wheel(package))


def lock(project: Path, version: str, index: ServedIndex) -> None:
    (project / "pyproject.toml").write_text(PROJECT.replace("VERSION", version))
    run(f"uv lock --no-cache --default-index {index.url}", project)
    index.take_downloads()


def repository_of_wheelguard(folder: Path) -> tuple[Path, str]:
    """Commit a copy of the checkout as it is now, and return the copy and its commit."""
    copy = folder / "wheelguard"
    shutil.copytree(ROOT / "wheelguard", copy / "wheelguard", ignore=lambda *_: ["__pycache__"])
    for name in (".pre-commit-hooks.yaml", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    run(f"git init -q && git add . && {GIT} commit -qm copy", copy)
    return copy, subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=copy, text=True).strip()


def hook(folder: Path, index: ServedIndex, repository: Path, commit: str) -> None:
    project = folder / "hooked"
    project.mkdir()
    configuration = recipe_with("id: wheelguard")
    configuration = configuration.replace("https://HOST/PATH", str(repository))
    (project / ".pre-commit-config.yaml").write_text(configuration.replace("COMMIT", commit))
    variables = {
        "PRE_COMMIT_HOME": str(folder / "pre-commit"),
        "WHEELGUARD_CACHE_DIR": str(folder / "cache"),
    }
    run("git init -q && pre-commit install", project, **variables)

    commit_all = f"git add . && {GIT} commit -m change"
    lock(project, "1.0", index)
    run(commit_all, project, says="Passed", **variables)
    (project / "app.py").touch()
    run(commit_all, project, says="Skipped", **variables)
    lock(project, "2.0", index)
    run(commit_all, project, status=1, says="[split-library]", **variables)


def run_job(steps: list[dict[str, Any]], home: Path, project: Path, url: str, status: int) -> None:
    """Run a job on a new machine, which has only a home folder of its own and the saved cache."""
    [cache_step] = [step for step in steps if "actions/cache" in step.get("uses", "")]
    cache = Path(cache_step["with"]["path"].replace("~", str(home)))
    saved = home.parent / "saved-cache.tar"
    checkout = shutil.copytree(project, home / "work/app")
    if saved.exists():
        cache.mkdir(parents=True)
        run(f"tar -xf {saved}", cache)

    run(f"uv venv --python {sys.executable} {home / 'python'}", home)
    variables = {"PATH": f"{home}/python/bin:{os.environ['PATH']}", "WHEELGUARD_URL": url}
    install, scan = [step["run"] for step in steps if "run" in step]
    # uv installs the same as pip does, in a fraction of the time.
    run(f"uv {install}", checkout, VIRTUAL_ENV=str(home / "python"), **variables)
    others = "WHEELGUARD_CACHE_DIR UV_CACHE_DIR XDG_CACHE_HOME VIRTUAL_ENV"
    run(f"unset {others}; {scan}", checkout, status=status, HOME=str(home), **variables)
    with tarfile.open(saved, "w") as archive:
        archive.add(cache, ".")


def job_with_cache(folder: Path, index: ServedIndex, repository: Path, commit: str) -> None:
    steps = yaml.safe_load(recipe_with("actions/cache"))["jobs"]["scan"]["steps"]
    url = f"git+{repository.as_uri()}@{commit}"
    project = folder / "project"
    project.mkdir()

    lock(project, "1.0", index)
    run_job(steps, folder / "first", project, url, status=0)
    require(index.take_downloads() == {"old-1.0", "new-1.0"}, "the first job downloads all wheels")
    lock(project, "2.0", index)
    run_job(steps, folder / "second", project, url, status=1)
    require(index.take_downloads() == {"old-2.0"}, "the next job downloads only the new wheel")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="recipes-") as name:
        folder = Path(name)
        repository, commit = repository_of_wheelguard(folder)
        with served_index(folder / "index") as index:
            publish_packages(index, Lab(folder))
            job_with_cache(folder, index, repository, commit)
            hook(folder, index, repository, commit)


if __name__ == "__main__":
    main()
