"""Mutate real libraries, and send them through the reader, the inventory and the whole scan.

A case follows from the seed, its number and the libraries found here. One worker process runs
them all under a cap on memory, and is replaced when a case kills it or takes too long.

With ``--foreign``, the libraries are PE and Mach-O files: fixtures, and those of the given wheels.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import functools
import io
import multiprocessing
import os
import random
import resource
import signal
import sys
import sysconfig
import tempfile
import time
import traceback
import zipfile
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import foreign_libraries
from elftools.elf.elffile import ELFFile

from wheelguard.binary.magic import system_of
from wheelguard.environment.distribution import is_native
from wheelguard.host import limits

MEMORY = 2 << 30
SECONDS = 20
LARGEST_LIBRARY = 2 << 20
LIBRARIES_FROM_A_PLACE = 30
SCAN_EVERY = 10
#: How often a change fills a range of bytes, and how often a mutant is cut short.
FILL_CHANCE = 0.1
TRUNCATION_CHANCE = 0.03
TABLES = (".dyn", ".gnu.", ".hash", ".rel", ".init_array", ".symtab", ".strtab", ".shstrtab")
SOURCE = "import ctypes\nctypes.CDLL({!r}, ctypes.RTLD_GLOBAL)\n"


def libraries() -> list[Path]:
    """Return some of the libraries of NumPy, Pillow and the system."""
    site = Path(sysconfig.get_path("platlib"))
    system = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "")
    found = []
    for paths in (
        site.glob("numpy*/**/*.so*"),
        [*site.glob("PIL/*.so"), *site.glob("[Pp]illow.libs/*")],
        [*system.glob("*.so*"), *Path("/usr/lib64").glob("*.so*")],
    ):
        fitting = sorted(filter(_fits, paths))
        found += random.Random(0).sample(fitting, min(len(fitting), LIBRARIES_FROM_A_PLACE))
    return found


def _fits(path: Path) -> bool:
    if not is_native(path.name) or path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return path.stat().st_size <= LARGEST_LIBRARY and file.read(4) == b"\x7fELF"


@functools.cache
def original(path: Path) -> tuple[bytes, list[tuple[int, int]]]:
    """Return a library, and the parts to aim at, each as often as it is to be hit."""
    data = path.read_bytes()
    if system_of(data) != "linux":
        return data, foreign_libraries.parts(data)
    file = ELFFile(io.BytesIO(data))
    head = file.header
    headers = [(4, head.e_ehsize - 4), (head.e_phoff, head.e_phnum * head.e_phentsize)]
    dynamic = [
        (segment["p_offset"], segment["p_filesz"]) for segment in file.iter_segments("PT_DYNAMIC")
    ]
    tables = [
        (section["sh_offset"], section["sh_size"])
        for section in file.iter_sections()
        if section.name.startswith(TABLES)
    ]
    rest = [(head.e_shoff, head.e_shnum * head.e_shentsize), (0, len(data))]
    weighted = headers * 3 + dynamic * 8 + tables + rest * 2
    return data, [(start, size) for start, size in weighted if size]


def mutate(path: Path, dice: random.Random) -> bytes:
    """Return a copy of a library with a few random changes."""
    sound, parts = original(path)
    data = bytearray(sound)
    for _ in range(dice.choice([1, 1, 2, 4, 8])):
        start, size = dice.choice(parts)
        width = dice.choice([1, 2, 4, 8])
        reach = min(size, dice.choice([32, size, size]))
        offset = start + dice.randrange(reach) // width * width
        if dice.random() < FILL_CHANCE:
            length = min(dice.choice([16, 256, size]), len(data) - offset)
            data[offset : offset + length] = bytes([dice.choice([0, 1, 0x41, 0xFF])]) * length
        else:
            _replace_number(data, offset, width, parts, dice)
    if dice.random() < TRUNCATION_CHANCE:
        del data[dice.randrange(len(data)) :]
    return bytes(data)


def _replace_number(
    data: bytearray, offset: int, width: int, parts: list[tuple[int, int]], dice: random.Random
) -> None:
    """Replace a number by an extreme one, a near one, or the start or the size of some part."""
    old = int.from_bytes(data[offset : offset + width], sys.byteorder)
    bits = 8 * width
    sign_bit = 1 << (bits - 1)
    extremes = [0, 1, -1, sign_bit, sign_bit - 1, len(data), dice.getrandbits(bits)]
    near = [old ^ (1 << dice.randrange(bits)), old + dice.randint(-32, 32), dice.randrange(40)]
    value = dice.choice([*extremes, *near, *near, *dice.choice(parts)])
    data[offset : offset + width] = (value % (1 << bits)).to_bytes(width, sys.byteorder)


def read(path: Path, data: bytes) -> str:
    from wheelguard.binary.native_file import FormatError, ReaderError
    from wheelguard.inventory.detect import read_binary
    from wheelguard.loader.linux.lookup import VersionedSymbols

    try:
        file = read_binary(data, path.name, path.name)
    except FormatError:
        return "refused"
    except ReaderError as error:
        if "did not start" in str(error):
            raise
        return "LIEF crashed" if "crashed" in str(error) else "LIEF reached a limit"
    if file.native.system == "linux":
        symbols = VersionedSymbols(file)
        for version in symbols.references:
            symbols.exports(version)
    return "read"


def scan(path: Path, data: bytes, folder: Path) -> str:
    """Scan a mutant beside the sound library. Both load globally, so that the rules have work."""
    from wheelguard.cli import main

    sound, _parts = original(path)
    wheels = []
    tag = foreign_libraries.TAGS.get(system_of(sound), f"linux_{os.uname().machine}")
    for name, library in (("mutant", data), ("sound", sound)):
        wheels.append(str(folder / f"{name}-1-py3-none-{tag}.whl"))
        with zipfile.ZipFile(wheels[-1], "w") as wheel:
            wheel.writestr(f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
            wheel.writestr(f"{name}/__init__.py", SOURCE.format(path.name))
            wheel.writestr(f"{name}/{path.name}", library)
    output = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(["scan", "--no-cache", *wheels])
    output.seek(0)
    report = output.read()
    if not report or "not enough memory" in report:
        raise RuntimeError(f"status {status}: {errors.getvalue()}{report}")
    return "scanned"


def work(paths: list[Path], seed: int, cases: range, folder: Path, results: Connection) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its buffers would count against the cap
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for case in cases:
        start = time.perf_counter()
        dice = random.Random(f"{seed} {case}")
        path = dice.choice(paths)
        try:
            data = mutate(path, dice)
            outcomes = [read(path, data)]
            if case % SCAN_EVERY == 0:
                outcomes.append(scan(path, data, folder))
        except Exception:
            print(f"Case {case}, from {path}:\n{traceback.format_exc()}", flush=True)
            outcomes = ["failed"]
        results.send((outcomes, time.perf_counter() - start))


@dataclass
class FuzzProgress:
    """How far the cases have got, over all workers."""

    next_case: int
    end: int
    counts: collections.Counter[str]
    slowest_seconds: float = 0.0

    @property
    def is_finished(self) -> bool:
        return self.next_case >= self.end


def run_worker(
    paths: list[Path], seed: int, folder: Path, progress: FuzzProgress, *, patience: float
) -> None:
    """Run the remaining cases in one worker, until a case kills the worker or takes too long."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    cases = range(progress.next_case, progress.end)
    worker = context.Process(target=work, args=(paths, seed, cases, folder, sender), daemon=True)
    worker.start()
    sender.close()
    while not progress.is_finished and receiver.poll(patience):
        try:
            outcomes, seconds = receiver.recv()
        except EOFError:
            break  # the worker has died
        progress.counts.update(outcomes)
        progress.next_case += 1
        progress.slowest_seconds = max(progress.slowest_seconds, seconds)
    worker.kill()
    worker.join()
    if progress.is_finished:
        return

    if worker.exitcode == -signal.SIGKILL:
        print(f"Case {progress.next_case} hung")
    else:
        print(f"Case {progress.next_case} ended with {worker.exitcode}")
    progress.counts["failed"] += 1
    progress.next_case += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--foreign", nargs="*", type=Path, metavar="WHEEL")
    options = parser.parse_args()
    counts = collections.Counter(dict.fromkeys(("read", "refused", "scanned", "failed"), 0))
    progress = FuzzProgress(
        next_case=options.first, end=options.first + options.cases, counts=counts
    )
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        if options.foreign is None:
            paths = libraries()
            patience = SECONDS
        else:
            paths = foreign_libraries.collect(options.foreign, Path(folder), LARGEST_LIBRARY)
            patience = SECONDS + 2 * limits.READER_SECONDS * limits.READER_PATIENCE
        while not progress.is_finished:
            run_worker(paths, options.seed, Path(folder), progress, patience=patience)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    totals = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    print(
        f"Seed {options.seed}: {options.cases:,} cases from {len(paths)} libraries in "
        f"{time.monotonic() - start:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s CPU).\n"
        f"{totals}. The slowest took {progress.slowest_seconds:.1f} s, "
        f"and memory peaked at {usage.ru_maxrss // 1024} MB."
    )
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
