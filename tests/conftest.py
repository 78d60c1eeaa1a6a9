import compileall
import json
import signal
import textwrap
from pathlib import Path

import pytest

from tests.support.lab import Lab
from tests.support.results import VALIDATOR, Checked, Result
from tests.support.specimens import tally
from wheelguard.cli import main
from wheelguard.execution import inside


def pytest_sessionstart():
    """Compile the child's modules, as pip does. The child itself never writes their bytecode."""
    compileall.compile_dir(inside.__path__[0], quiet=2)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, tmp_path_factory, monkeypatch):
    """No network, no cache of the user's, and no active environment."""
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "FORCE_COLOR", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


@pytest.fixture
def default_signals():
    """Let programs take Ctrl-C and the like, even if the suite runs under nohup or with `&`."""
    numbers = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM)
    ignored = [number for number in numbers if signal.getsignal(number) == signal.SIG_IGN]
    for number in ignored:  # unlike SIG_IGN, a handler is not inherited
        signal.signal(number, lambda *_: None)
    yield
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.fixture
def quiet_pair(lab):
    """`new` computes wrong sums after `old`, but only when it is called."""
    return tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def reported(cli):
    def run(*arguments, after=()):
        result = cli(*arguments, "--format=json", *after)
        assert result.out, result.err
        report = json.loads(result.out)
        VALIDATOR.validate(report)
        return Checked(result.status, report)

    return run


@pytest.fixture
def check(lab, reported):
    """Install packages into a new environment, and check them all."""

    def run(*packages, options=(), probe=None):
        script = ["--probe", lab.file("mine.py", probe)] if probe else []
        names = [package.name for package in packages]
        return reported("check", *names, "--python", lab.environment(*packages), *script, *options)

    return run


@pytest.fixture
def run(lab, reported):
    """Install packages into a new environment, and run a script there as main.py."""

    def watch(script, *packages, files=None, options=(), arguments=()):
        for name, text in {"main.py": script, **(files or {})}.items():
            Path(name).write_text(textwrap.dedent(text))
        python = lab.environment(*packages) / "bin/python"
        return reported("run", *options, after=["--", python, "main.py", *arguments])

    return watch


@pytest.fixture(params=["check", "run"])
def diagnose(request, check, run):
    """Diagnose some packages and a probe, as import orders or as a program."""

    def as_program(packages, probe):
        imports = "".join(f"import {each.name}\n" for each in packages)
        return run(imports + (probe or ""), *packages, options=["--rerun"])

    return as_program if request.param == "run" else lambda p, probe: check(*p, probe=probe)


@pytest.fixture
def scan(lab, reported):
    """Pack packages as wheels, and scan them together."""

    def run(*packages, options=()):
        return reported("scan", *map(lab.wheel, packages), *options)

    return run
