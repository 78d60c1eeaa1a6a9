"""Switch off what only Linux has. The tests copy this file into a folder as sitecustomize.py.

Any use of such a facility is written to the file that FORBIDDEN_LOG names, and raises.
"""

import faulthandler
import os
import sys


def forbid(what):
    with open(os.environ["FORBIDDEN_LOG"], "a") as log:
        print(what, file=log)
    raise SystemError(f"{what} is only on Linux")


def is_proc(path):
    return isinstance(path, (str, bytes, os.PathLike)) and os.fsdecode(path).startswith("/proc")


def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and is_proc(arguments[0]):
        forbid(arguments[0])
    if event == "resource.prlimit" or (event == "fcntl.fcntl" and arguments[1] == 10):  # F_SETSIG
        forbid(event)
    if event in ("os.kill", "os.killpg") and arguments[1] > 31:
        forbid("a real-time signal")


def without_proc(real):
    def call(path, *arguments, **options):
        if is_proc(path):
            raise FileNotFoundError(path)
        return real(path, *arguments, **options)

    return call


def register(number, *arguments, real=faulthandler.register):
    return forbid("a real-time signal") if number > 31 else real(number, *arguments)


def confstr(name):
    raise ValueError("unrecognized configuration name")  # as on musl and macOS


if "LD_DEBUG" in os.environ:
    forbid("LD_DEBUG")
sys.addaudithook(audit)
os.stat, os.lstat, os.readlink = map(without_proc, (os.stat, os.lstat, os.readlink))
os.confstr, faulthandler.register = confstr, register
for name in ("sched_getaffinity", "pidfd_open", "memfd_create", "pipe2", "RTLD_DEEPBIND"):
    vars(os).pop(name, None)
