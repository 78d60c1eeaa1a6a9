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
from multiprocessing.connection import Connection
from pathlib import Path

import foreign_libraries
from elftools.elf.elffile import ELFFile

from wheelguard.binary.magic import system_of
from wheelguard.environment.distribution import is_native
from wheelguard.host import limits

MEMORY, SECONDS = 2 << 30, 20
LARGEST_LIBRARY, LIBRARIES_FROM_A_PLACE = 2 << 20, 30
SCAN_EVERY = 10
TABLES = (".dyn", ".gnu.", ".hash", ".rel", ".init_array", ".symtab", ".strtab", ".shstrtab")
SOURCE = "import ctypes\nctypes.CDLL({!r}, ctypes.RTLD_GLOBAL)\n"


def libraries() -> list[Path]:
    """Some of NumPy's, Pillow's and the system's."""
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
    """A library, and the start and size of each part to aim at, as often as it is to be hit."""
    data = path.read_bytes()
    if system_of(data) != "linux":
        return data, foreign_libraries.parts(data)
    file = ELFFile(io.BytesIO(data))
    head = file.header
    headers = [(4, head.e_ehsize - 4), (head.e_phoff, head.e_phnum * head.e_phentsize)]
    dynamic = [(each["p_offset"], each["p_filesz"]) for each in file.iter_segments("PT_DYNAMIC")]
    tables = [
        (each["sh_offset"], each["sh_size"])
        for each in file.iter_sections()
        if each.name.startswith(TABLES)
    ]
    rest = [(head.e_shoff, head.e_shnum * head.e_shentsize), (0, len(data))]
    return data, [part for part in headers * 3 + dynamic * 8 + tables + rest * 2 if part[1]]


def mutate(path: Path, dice: random.Random) -> bytes:
    sound, parts = original(path)
    data = bytearray(sound)
    for _ in range(dice.choice([1, 1, 2, 4, 8])):
        start, size = dice.choice(parts)
        width = dice.choice([1, 2, 4, 8])
        at = start + dice.randrange(min(size, dice.choice([32, size, size]))) // width * width
        old, bits = int.from_bytes(data[at : at + width], sys.byteorder), 8 * width
        if dice.random() < 0.1:
            length = min(dice.choice([16, 256, size]), len(data) - at)
            data[at : at + length] = bytes([dice.choice([0, 1, 0x41, 0xFF])]) * length
            continue
        extremes = [0, 1, -1, 1 << bits - 1, (1 << bits - 1) - 1, len(data), dice.getrandbits(bits)]
        near = [old ^ 1 << dice.randrange(bits), old + dice.randint(-32, 32), dice.randrange(40)]
        value = dice.choice([*extremes, *near, *near, *dice.choice(parts)])
        data[at : at + width] = (value % (1 << bits)).to_bytes(width, sys.byteorder)
    return bytes(data[: dice.randrange(len(data))] if dice.random() < 0.03 else data)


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
    """Beside the sound library, with both loaded globally, so that the rules have work to do."""
    from wheelguard.cli import main

    wheels, system = [], system_of(original(path)[0])
    tag = foreign_libraries.TAGS.get(system, f"linux_{os.uname().machine}")
    for name, library in (("mutant", data), ("sound", original(path)[0])):
        wheels.append(str(folder / f"{name}-1-py3-none-{tag}.whl"))
        with zipfile.ZipFile(wheels[-1], "w") as wheel:
            wheel.writestr(f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
            wheel.writestr(f"{name}/__init__.py", SOURCE.format(path.name))
            wheel.writestr(f"{name}/{path.name}", library)
    output = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(["scan", "--no-cache", *wheels])
    output.seek(0)
    if not (report := output.read()) or "not enough memory" in report:
        raise RuntimeError(f"status {status}: {errors.getvalue()}{report}")
    return "scanned"


def work(paths: list[Path], seed: int, cases: range, folder: Path, results: Connection) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its buffers would count against the cap
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for case in cases:
        start, dice = time.perf_counter(), random.Random(f"{seed} {case}")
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--foreign", nargs="*", type=Path, metavar="WHEEL")
    options = parser.parse_args()
    context = multiprocessing.get_context("fork")
    counts = collections.Counter(dict.fromkeys(("read", "refused", "scanned", "failed"), 0))
    case, end, slowest, start = options.first, options.first + options.cases, 0.0, time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        if options.foreign is None:
            paths, patience = libraries(), SECONDS
        else:
            paths = foreign_libraries.collect(options.foreign, Path(folder), LARGEST_LIBRARY)
            patience = SECONDS + 2 * limits.READER_SECONDS * limits.READER_PATIENCE
        while case < end:
            ours, theirs = context.Pipe(duplex=False)
            job = paths, options.seed, range(case, end), Path(folder), theirs
            worker = context.Process(target=work, args=job, daemon=True)
            worker.start()
            theirs.close()
            with contextlib.suppress(EOFError):
                while case < end and ours.poll(patience):
                    outcomes, seconds = ours.recv()
                    counts.update(outcomes)
                    case, slowest = case + 1, max(slowest, seconds)
            worker.kill()
            worker.join()
            if case < end:
                is_late = worker.exitcode == -signal.SIGKILL
                print(f"Case {case} {'hung' if is_late else f'ended with {worker.exitcode}'}")
                counts["failed"] += 1
                case += 1
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"Seed {options.seed}: {options.cases:,} cases from {len(paths)} libraries in "
        f"{time.monotonic() - start:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s CPU).\n"
        + ", ".join(f"{count:,} {name}" for name, count in counts.items())
        + f". The slowest took {slowest:.1f} s, and memory peaked at {usage.ru_maxrss >> 10} MB."
    )
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
