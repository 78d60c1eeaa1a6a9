"""Time whole processes side by side, and compare the ratios with their targets: ``[PART ...]``.

The commands of one comparison take turns, so that they meet the same load, and the median counts.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import synthetic
from uv import find_uv_bin

from wheelguard.commands.matrix.environment import environment
from wheelguard.commands.matrix.scenario import read
from wheelguard.environment.distribution import is_native
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.host.cache import cache_folder

HERE = Path(__file__).parent
WHEEL = "mxnet==1.8.0.post0"
BIN = Path(sys.executable).parent
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def run(command: Command) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        raise SystemExit(f"{command[:4]} ended with status {process.returncode}")
    return Cost(
        seconds=time.perf_counter() - start,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        megabytes=usage.ru_maxrss / 1024,
    )


def race(rounds: int, **commands: Command) -> dict[str, Cost]:
    """Run the commands in turn, and print and return the median cost of each."""
    samples: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            samples[name].append(run(command))

    medians = {}
    for name, costs in samples.items():
        cost = Cost(
            seconds=statistics.median(sample.seconds for sample in costs),
            cpu_seconds=statistics.median(sample.cpu_seconds for sample in costs),
            megabytes=statistics.median(sample.megabytes for sample in costs),
        )
        print(
            f"  {name:12}{cost.seconds:7.2f} s{cost.cpu_seconds:7.2f} s CPU{cost.megabytes:7.0f} MB"
        )
        medians[name] = cost
    return medians


def goal(what: str, value: float, *, at_most: float = float("inf"), at_least: float = 0) -> bool:
    """Print a value with its target, and tell whether the value meets the target."""
    holds = at_least <= value <= at_most
    limit = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
    remark = "" if holds else "  MISSED"
    print(f"  {what}: {value:.2f} ({limit}){remark}", flush=True)
    return holds


def growth(tiny: float, usual: float, large: float) -> float:
    """Return how many times larger a cost gets. The tiny case stands for the start-up."""
    return (large - tiny) / (usual - tiny)


def one_wheel() -> Iterator[bool]:
    print(f"The wheel of {WHEEL}")
    folder = cache_folder("benchmark")
    if not any(folder.glob("*.whl")):
        options = ["--quiet", "--no-deps", "--platform=manylinux2014_x86_64", f"--dest={folder}"]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, WHEEL], check=True)
    wheel = next(folder.glob("*.whl"))
    scan = [BIN / "wheelguard", "scan", "--no-cache", wheel]
    cost = race(9, scan=scan, unzip=[sys.executable, "-m", "zipfile", "-t", wheel])
    yield goal("scan / unzip", cost["scan"].seconds / cost["unzip"].seconds, at_most=1.1)
    cost = race(3, scan=scan, auditwheel=[BIN / "auditwheel", "show", wheel])
    yield goal("auditwheel / scan", cost["auditwheel"].seconds / cost["scan"].seconds, at_least=14)


def scanning(name: str, at_most: float = 1) -> Iterator[bool]:
    with _environment(name) as folder, tempfile.TemporaryDirectory() as cache:
        files = [path for path in folder.rglob("*.so*") if is_native(path.name) and path.is_file()]
        size = sum(path.stat().st_size for path in files) / 1e9
        print(f"Scanning {name}: {len(files)} libraries, {size:.2f} GB")
        scan = [BIN / "wheelguard", "scan", "--python", folder]
        cached = ["env", f"WHEELGUARD_CACHE_DIR={cache}", *scan]
        run(cached)
        hashing = [shutil.which("sha256sum") or "sha256sum", *files]
        cost = race(3, scan=[*scan, "--no-cache"], cached=cached, sha256sum=hashing)
    yield goal(
        "scan / sha256sum", cost["scan"].seconds / cost["sha256sum"].seconds, at_most=at_most
    )
    yield goal("scan / cached", cost["scan"].seconds / cost["cached"].seconds, at_least=5)
    yield goal("memory in GB", cost["scan"].megabytes / 1024, at_most=1)


def rescanning(name: str) -> Iterator[bool]:
    """Every tenth distribution with native code changes in turn, as an upgrade would change it."""
    with _environment(name) as folder, tempfile.TemporaryDirectory() as cache:
        site = installed(find_interpreter(str(folder)))
        dists = [dist for _, dist in sorted(site.distributions.items()) if dist.native_files]
        print(f"Scanning {name} again, after one package has changed")
        scan = ["env", f"WHEELGUARD_CACHE_DIR={cache}", BIN / "wheelguard", "scan", folder]
        run(scan)
        whole = race(3, uncached=[*scan, "--no-cache"])["uncached"].seconds
        ratios = []
        for dist in dists[::10]:
            for path in map(dist.place, dist.files):
                os.chmod(path, os.stat(path).st_mode)  # this sets the change time
            ratios.append(run(scan).seconds / whole)
            print(f"  {dist.name}: {ratios[-1]:.2f}")
    yield goal("rescan / uncached, the median", statistics.median(ratios), at_most=0.2)


def rescanning_a_lock(name: str, file_name: str, *, has_uv_cache: bool) -> Iterator[bool]:
    """Every tenth distribution with native code goes back to its previous release in turn.

    With uv's cache, as on a developer's machine, no scan waits for a download.
    """
    with _environment(name) as folder, tempfile.TemporaryDirectory() as scratch:
        site = installed(find_interpreter(str(folder)))
        dists = [dist for _, dist in sorted(site.distributions.items())]
        releases = {dist.name: f"=={dist.version}" for dist in dists}
        lock = Path(scratch, file_name)
        cache = Path(scratch, "cache")
        uv_cache = Path(scratch, "uv")
        variables = [f"WHEELGUARD_CACHE_DIR={cache}"]
        if not has_uv_cache:
            variables.append(f"UV_CACHE_DIR={uv_cache}")
        scan = ["env", *variables, BIN / "wheelguard", "scan", lock, "--python", folder]

        def seconds_to_scan(start: Path | None) -> float:
            """Time a scan that starts from a copy of a cache, or from none."""
            if has_uv_cache:
                run(scan)  # this downloads the wheels
            for old in (cache, uv_cache):
                shutil.rmtree(old, ignore_errors=True)
            if start:
                shutil.copytree(start, cache)
            return run(scan).seconds

        print(f"Scanning {name} as {file_name}, {'with' if has_uv_cache else 'without'} uv's cache")
        _write_lock(lock, releases, folder)
        first = statistics.median(seconds_to_scan(start=None) for _ in range(3))
        print(f"  the first scan: {first:.2f} s")
        after_first = Path(shutil.copytree(cache, Path(scratch, "after-first")))
        ratios = []
        for dist in [dist for dist in dists if dist.native_files][::10]:
            try:
                _write_lock(lock, {**releases, dist.name: f"<{dist.version}"}, folder)
            except subprocess.CalledProcessError:
                print(f"  {dist.name}: no earlier release fits the others")
                continue
            ratios.append(seconds_to_scan(start=after_first) / first)
            print(f"  {dist.name}: {ratios[-1]:.2f}")
    yield goal("rescan / first scan, the median", statistics.median(ratios), at_most=0.2)


def _write_lock(lock: Path, releases: Mapping[str, str], python: Path) -> None:
    lock.unlink(missing_ok=True)
    options = ["--quiet", "--generate-hashes", "--only-binary=:all:", f"--python={python}"]
    command = [find_uv_bin(), "pip", "compile", *options, f"--output-file={lock}", "-"]
    lines = "\n".join(name + specifier for name, specifier in releases.items())
    subprocess.run(command, input=lines, text=True, capture_output=True, check=True)


def in_a_root(name: str) -> Iterator[bool]:
    """Compare scans with and without ``--root``, which names a minimal Debian."""
    with _environment(name) as folder, tempfile.TemporaryDirectory() as scratch:
        root = _minimal_root(Path(scratch))
        archive = Path(scratch, "root.tar")
        subprocess.run(["tar", "-cf", archive, "-C", root, "."], check=True)
        print(f"Scanning {name} for a root of {archive.stat().st_size / 1e6:.0f} MB")
        scan = [BIN / "wheelguard", "scan", "--no-cache", "--python", folder]
        run(scan)
        cost = race(
            5, host=scan, folder=[*scan, "--root", root], archive=[*scan, "--root", archive]
        )
    for kind in ("folder", "archive"):
        yield goal(f"{kind} / host", cost[kind].seconds / cost["host"].seconds, at_most=1.2)


def _minimal_root(scratch: Path) -> Path:
    """Return the root that ``BENCHMARK_ROOT`` names, or else make a minimal Debian."""
    if given := os.environ.get("BENCHMARK_ROOT"):
        return Path(given)
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        raise SystemExit("Set BENCHMARK_ROOT to an unpacked image. Making one needs debootstrap.")
    root = scratch / "root"
    command = ["debootstrap", "--variant=minbase", "bookworm", str(root)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    # As in a real image, apt has neither lists nor downloads.
    for leftovers in ("var/lib/apt/lists", "var/cache/apt/archives"):
        shutil.rmtree(root / leftovers)
    return root


def crowd() -> Iterator[bool]:
    print("Scanning 30 and 300 distributions that export one name, a tenth of them globally")
    with tempfile.TemporaryDirectory() as folder:
        scans = {}
        for count in (1, 30, 300):
            place = synthetic.crowd(Path(folder, str(count)), count)
            scans[str(count)] = [BIN / "wheelguard", "scan", "--no-cache", place]
        costs = race(5, **scans)
    ratio = growth(costs["1"].cpu_seconds, costs["30"].cpu_seconds, costs["300"].cpu_seconds)
    yield goal("CPU time, ten times the distributions", ratio, at_most=15)


def scale() -> Iterator[bool]:
    """Growth is counted above a scan of two tiny wheels, so that start-up does not flatter it."""
    sizes = {"tiny": (1, 1), "usual": (50, 2000), "libraries": (500, 2000), "symbols": (50, 20_000)}
    print("Scanning two wheels of 50 libraries with 2,000 symbols each, and ten times either")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
        # A child's peak of memory starts at this process's, so the wheels are made elsewhere.
        scans = {}
        for name, (libraries, symbols) in sizes.items():
            wheels = pool.submit(synthetic.pair, Path(folder, name), libraries, symbols).result()
            scans[name] = [BIN / "wheelguard", "scan", "--no-cache", *wheels]
        costs = race(3, **scans)
    tiny = costs["tiny"]
    usual = costs["usual"]
    for name in ("libraries", "symbols"):
        large = costs[name]
        cpu_growth = growth(tiny.cpu_seconds, usual.cpu_seconds, large.cpu_seconds)
        yield goal(f"CPU time, ten times the {name}", cpu_growth, at_most=15)
        memory_growth = growth(tiny.megabytes, usual.megabytes, large.megabytes)
        yield goal(f"memory, ten times the {name}", memory_growth, at_most=15)


def checking(
    name: str, targets: Sequence[str], *, alone: bool, at_most: float, most_megabytes: int = 1024
) -> Iterator[bool]:
    """Compare ``check`` with plain imports: of the same orders, or of each target ``alone``."""
    with _environment(name) as folder:
        python = folder / "bin/python"
        compile_all = [python, "-m", "compileall", "-qq", "-j0", folder / "lib"]
        subprocess.run(compile_all, stdout=subprocess.DEVNULL, check=False)
        check = [BIN / "wheelguard", "check", *targets, "--no-diagnose", "--python", folder]
        if not alone:
            check.append("--jobs=1")
        answer = subprocess.run([*check, "--format=json"], capture_output=True, check=False)
        report = json.loads(answer.stdout)
        orders = [entry["order"] for entry in report["runs"]]
        if alone:
            orders = [order for order in orders if len(order) == 1]
        probes = sum(len(entry["probes"]) for entry in report["runs"])
        print(f"Checking {name}: {len(report['runs'])} runs, {probes} probes, {report['verdict']}")
        lines = (shlex.join([str(python), "-c", f"import {', '.join(order)}"]) for order in orders)
        cost = race(1 if alone else 5, check=check, imports=["sh", "-c", "\n".join(lines)])
    if alone:
        # The check then runs several jobs at once, so only its CPU time can be compared.
        ratio = cost["check"].cpu_seconds / cost["imports"].cpu_seconds
    else:
        ratio = cost["check"].seconds / cost["imports"].seconds
    yield goal("check / imports", ratio, at_most=at_most)
    yield goal("memory in MB", cost["check"].megabytes, at_most=most_megabytes)


def watching() -> Iterator[bool]:
    """Compare a training job under ``run`` with the same job alone."""
    with _environment("training") as folder, tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            [folder / "bin/python", "-m", "compileall", "-qq", "-j0", folder], check=False
        )
        for method in ("fork", "spawn"):
            job = [folder / "bin/python", HERE / "training_job.py", method]
            batches = _batches_for(job, seconds=30)
            print(f"Watching a job of {batches} batches, with workers by {method}")
            watched = ["env", f"TMPDIR={scratch}", BIN / "wheelguard", "run", "--", *job]
            cost = race(3, bare=[*job, str(batches)], watched=[*watched, str(batches)])
            yield goal(
                "watched / bare", cost["watched"].seconds / cost["bare"].seconds, at_most=1.1
            )
            short = _peak([*watched, str(batches)], Path(scratch))
            long = _peak([*watched, str(3 * batches)], Path(scratch))
            print(f"  traces: {short / 1e6:.0f} MB; for thrice the job, {long / 1e6:.0f} MB")
            yield goal("trace of the longer job / trace", long / short, at_most=1.1)


def _batches_for(job: Command, seconds: float) -> int:
    """Return the number of batches with which the job takes about a given time."""
    sample_batches = 200
    run([*job, "1"])  # the first run warms the caches
    start_up = run([*job, "1"]).seconds
    sample_seconds = run([*job, str(1 + sample_batches)]).seconds - start_up
    return int((seconds - start_up) / sample_seconds * sample_batches)


def _peak(command: Command, folder: Path) -> int:
    """Return the most bytes that a folder holds while a command runs."""
    most = 0
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            used = subprocess.run(["du", "-sb", folder], capture_output=True, check=False).stdout
            most = max(most, int(used.split()[0]))
            time.sleep(0.2)
    return most


def _environment(name: str) -> AbstractContextManager[Path]:
    return environment(read(HERE / "environments" / f"{name}.toml")[0])


def main(chosen: list[str]) -> int:
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"):
        os.environ.pop(name, None)
    parts = {
        "scan-wheel": one_wheel(),
        "scan-many": scanning("many"),
        "scan-huge": scanning("huge"),
        "scan-popular": scanning("popular", at_most=0.5),
        "root-many": in_a_root("many"),
        "root-popular": in_a_root("popular"),
        "rescan": rescanning("popular"),
        "lock": rescanning_a_lock("popular", "pylock.toml", has_uv_cache=False),
        "requirements": rescanning_a_lock("popular", "requirements.txt", has_uv_cache=True),
        "scale": scale(),
        "crowd": crowd(),
        "check-decoders": checking(
            "decoders", ["PIL.Image", "cv2", "imagecodecs"], alone=False, at_most=3
        ),
        "check-many": checking("many", [], alone=True, at_most=8),
        "check-popular": checking("popular", [], alone=True, at_most=3, most_megabytes=600),
        "run": watching(),
    }
    unknown = set(chosen) - parts.keys()
    if unknown:
        raise SystemExit(f"unknown: {', '.join(unknown)}. The parts are {', '.join(parts)}.")
    results: list[bool] = []
    for name in chosen or parts:
        results.extend(parts[name])
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
