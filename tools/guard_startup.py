"""Measure what a guard adds to the start of Python: ``guard_startup.py PYTHON ...``."""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from wheelguard.actions.action import Hook
from wheelguard.guard.record import GuardFix
from wheelguard.guard.wheel import write_guard

STARTS = 30


def site_microseconds(environment: Path) -> int:
    """Time the module ``site``, which starts the guard. The guard has no bytecode."""
    command = [environment / "bin/python", "-B", "-Ximporttime", "-c", "pass"]
    times = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return int(re.findall(r"(?m)(\d+) \| site$", times)[0])


def main() -> None:
    for python in sys.argv[1:] or [sys.executable]:
        with tempfile.TemporaryDirectory() as name:
            plain = Path(name, "plain")
            guarded = Path(name, "guarded")
            for environment in (plain, guarded):
                subprocess.run([python, "-m", "venv", "--without-pip", environment], check=True)
            wheel = write_guard([GuardFix("a fix", (Hook("old", "pass"),), (), {})], Path(name))
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(next(guarded.glob("lib/*/site-packages")))
            # The two take turns, so that they meet the same load.
            plain_times = []
            guarded_times = []
            for _ in range(STARTS):
                plain_times.append(site_microseconds(plain))
                guarded_times.append(site_microseconds(guarded))
            without = min(plain_times)
            with_guard = min(guarded_times)
            print(f"{python}: {without / 1000:.1f} ms, and {with_guard / 1000:.1f} ms with a guard")


if __name__ == "__main__":
    main()
