"""Packages and sources that tests in several folders use."""

import subprocess
import time
from pathlib import Path

import pytest

from tests.support.specimens import (
    LIBRARY,
    USER,
)


def two_splits(lab, then):
    """Both packages bundle libtally and libscore, and both libraries are split."""

    def package(name, release, mode, then=""):
        define = f"-DRELEASE={release}"
        libraries, source = [], ""
        for word in ("tally", "score"):
            file = f"lib{word}-{release:08x}.so"
            libraries.append(lab.compile(file, LIBRARY.replace("tally", word), define))
            user = USER.replace("tally", word)
            source += user.replace("long add(", f"long {name}_{word}(")
        return lab.native(name, source, *libraries, mode=mode, then=then, flags=[define])

    return package("old", 1, "RTLD_GLOBAL"), package("new", 2, "RTLD_LOCAL", then)


def with_tls(lab, name, size, model="initial-exec"):
    source = (
        f"__thread char {name}_block[{size}]; char *{name}_get(void) {{ return {name}_block; }}"
    )
    return lab.native(name, source, flags=[f"-ftls-model={model}"])


FORKS = """
    import os, signal, worker
    if not (pid := os.fork()):
        signal.alarm(1)
        os._exit(worker.lib.work())
    assert os.waitpid(pid, 0)[1] == 0
"""


def with_openmp(lab, name, then=""):
    source = """
        int work(void) {
            int missing = 2;
            #pragma omp parallel num_threads(2) reduction(+: missing)
            missing--;
            return missing;
        }
    """
    try:
        return lab.native(name, source, then=then, flags=["-fopenmp"])
    except subprocess.CalledProcessError:
        pytest.skip("needs a compiler with OpenMP")


FAKE_ZLIB = "int inflate(void) { return 7; } int inflateEnd(void) { return 0; }"


USES_ZLIB = "int inflate(void); int mine_unpack(void) { return inflate(); } int helper;"


def is_gone(pid):
    for _ in range(200):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


DAEMON = """
    import os, signal
    ready, done = os.pipe()
    if not os.fork():
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if not os.fork():
            print(os.getpid(), file=open({pids!r}, "a"), flush=True)
            os.execve("/bin/sleep", ["sleep", "99"], {{}})
        os._exit(0)
    os.close(done)
    os.read(ready, 1)
"""
