"""Interrupts, full disks, homes that cannot be written, dead indexes and shared caches."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.lab import module
from tests.support.packages import DAEMON, is_gone
from tests.support.results import Result
from tests.support.sampling import sampled
from tests.support.specimens import soname_pair, split_pair

pytestmark = pytest.mark.usefixtures("default_signals")
slow = pytest.mark.slow
INTERRUPTED = Result(130, "", "wheelguard: interrupted\n")
WHEELGUARD = [sys.executable, "-m", "wheelguard"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch, _isolated):
    """Every test ends by asserting that nothing is left in the temporary folder."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(tmp_path / "cache"))
    yield folder
    assert os.listdir(folder) == []


def start(*command):
    """As a shell starts a job: in a group of its own."""
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    out, err = process.communicate(timeout=120)
    return Result(process.returncode, out, err)


def wait_for(path, process):
    while not (path.exists() and path.read_text()):
        assert process.poll() is None, finish(process)
        time.sleep(0.02)


def environments(tmp_path):
    return [each for each in tmp_path.glob("cache/environments/*") if each.is_dir()]


def scenario(requirement):
    Path("one.toml").write_text(f'modules = ["{requirement}"]\nrequirements = ["{requirement}"]')
    return ["matrix", "one.toml"]


@pytest.fixture
def offer(lab, tmp_path, monkeypatch):
    """Put a package where uv finds it."""
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "index"))
    return lambda package: shutil.move(lab.wheel(package), tmp_path / "index")


@pytest.fixture
def installing(lab):
    """The arguments with which a command installs the package ``pure``."""

    def arguments(command):
        if command == "matrix":
            return scenario("pure")
        if command == "repair":
            return ["repair", lab.wheel(split_pair(lab)[0]), "--wheel-dir=out", "--with=pure"]
        return [command, "pure", "-r", lab.file("requirements.txt", "pure"), "--output=out"]

    return arguments


@pytest.fixture
def index(monkeypatch):
    """uv's only index. It refuses connections until it is told to listen, and never answers."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(60)
        for name in [n for n in os.environ if n.startswith("UV_") and n != "UV_CACHE_DIR"]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.getsockname()[1]}/")
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server


@pytest.fixture
def mounted(tmp_path):
    """Run wheelguard with a small disk of its own. Gives the result and the files left there."""

    def run(folder, options, *arguments):
        """With the options ``ro``, the folder keeps its contents."""
        folder.mkdir(exist_ok=True)
        place, left = shlex.quote(str(folder)), tmp_path / "left"
        mount = f"mount -t tmpfs -o {options} none {place}"
        if options == "ro":
            mount = f"mount --bind -o ro {place} {place}"
        unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
        if not shutil.which("unshare") or finish(start(*unshare, mount)).status:
            pytest.skip("this host does not let a user mount a folder")
        after = f"find {place} -mindepth 1 -printf '%P\\n' > {shlex.quote(str(left))}"
        script = f'{mount} && "$@"; status=$?; {after}; exit $status'
        result = finish(start(*unshare, script, "sh", *WHEELGUARD, *arguments))
        return result, left.read_text().splitlines()

    return run


COMMANDS = ["check", "scan", "repair", "matrix"]


@slow
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_an_interrupt_while_installing(installing, index, tmp_path, command, send, number):
    index.listen()
    process = start(*WHEELGUARD, *installing(command))
    with index.accept()[0] as connection:
        connection.settimeout(20)
        connection.recv(1)
        send(process.pid, number)
        assert finish(process) == INTERRUPTED
        while connection.recv(4096):  # it ends only if uv has
            pass

    assert (Path("out").exists(), environments(tmp_path)) == (False, [])


@pytest.mark.parametrize(
    ("command", "number"),
    [
        ("check", signal.SIGINT),
        ("check", signal.SIGTERM),
        pytest.param("check", signal.SIGHUP, marks=slow),
        pytest.param("repair", signal.SIGINT, marks=slow),
        pytest.param("matrix", signal.SIGTERM, marks=slow),
    ],
)
def test_an_interrupt_while_running(installing, offer, tmp_path, command, number):
    pids = tmp_path / "pids"
    stays = f"    print(os.getpid(), file=open({str(pids)!r}, 'a'), flush=True)\n"
    stays += f"    open({str(tmp_path / 'ready')!r}, 'w').write('1'); signal.pause()"
    offer(module("pure", DAEMON.format(pids=str(pids)) + stays))
    process = start(*WHEELGUARD, *installing(command))
    wait_for(tmp_path / "ready", process)
    process.send_signal(number)

    assert finish(process) == INTERRUPTED
    assert {is_gone(pid) for pid in pids.read_text().split()} == {True}
    assert not Path("out").exists()


def interrupted_at(condition, *arguments):
    """Press Ctrl-C at every audit event for which a condition holds."""
    program = (
        "import os, signal, sys; from wheelguard.cli import program\n"
        f"def hook(event, details):\n if {condition}: signal.raise_signal(signal.SIGINT)\n"
        "sys.addaudithook(hook); program()"
    )
    return finish(start(sys.executable, "-c", program, *arguments))


@slow
@pytest.mark.parametrize("command", COMMANDS)
def test_an_interrupt_while_writing(installing, offer, command):
    offer(module("pure", ""))
    arguments = [*installing(command), *["--output=out"] * (command == "matrix")]
    if command != "repair":
        Path("out").write_text("the last report")
    before = {path: path.read_text() for path in Path().rglob("*") if path.is_file()}
    # The second Ctrl-C comes while the draft is being removed.
    condition = "event in ('os.rename', 'os.remove') and os.path.basename(details[0]).startswith"

    assert interrupted_at(f"{condition}(('.out.', '.wheelguard-'))", *arguments) == INTERRUPTED
    assert {path: path.read_text() for path in Path().rglob("*") if path.is_file()} == before


@slow
@pytest.mark.parametrize(
    ("command", "condition"),
    [
        ("scan", "event == 'open' and str(details[0]).endswith('.whl')"),
        ("scan", "event == 'os.rename' and '/scans/' in str(details[1])"),
        (
            "check",
            "event == 'import' and details[0] == 'datetime'",
        ),  # which NumPy's C code asks for
        ("check", "event == 'os.remove' and details[0] == 'png.png'"),
    ],
    ids=["reading", "caching", "starting", "cleaning up"],
)
def test_an_interrupt_at_an_awkward_moment(lab, tmp_path, command, condition):
    if "datetime" in condition and "COVERAGE_PROCESS_CONFIG" in os.environ:
        pytest.skip("coverage.py imports datetime first")
    assert interrupted_at(condition, command, lab.wheel(split_pair(lab)[0])) == INTERRUPTED
    assert list(tmp_path.glob("cache/scans/*")) == []


@slow
def test_children_do_not_outlive_a_killed_wheelguard(lab, tmp_path, scratch):
    pids = tmp_path / "pids"
    source = f"""
        import os, time
        if worker := os.fork():
            print(os.getpid(), worker, file=open({str(pids)!r}, "w"), flush=True)
        time.sleep(99)
    """
    process = start(*WHEELGUARD, "check", "a", "--python", lab.environment(module("a", source)))
    wait_for(pids, process)
    process.kill()

    assert finish(process) == Result(-signal.SIGKILL, "", "")
    assert [is_gone(pid) for pid in pids.read_text().split()] == [True, True]
    [folder] = scratch.iterdir()  # nobody was there to remove it
    shutil.rmtree(folder)


@slow
def test_an_environment_whose_maker_was_killed_is_made_again(cli, index, offer, monkeypatch):
    index.listen()
    process = start(*WHEELGUARD, *scenario("pure"))
    with index.accept()[0] as connection:
        connection.settimeout(20)
        connection.recv(1)
        process.kill()
        while connection.recv(4096):  # it ends only if uv has
            pass
    assert finish(process).status == -signal.SIGKILL
    monkeypatch.setenv("UV_OFFLINE", "1")
    offer(module("pure", ""))

    assert cli(*scenario("pure")).status == 0


@slow
@pytest.mark.parametrize("size", ["size=16k", "size=200k", "size=500k", "nr_inodes=30"])
def test_a_full_temporary_folder_gives_no_result(lab, mounted, scratch, size):
    environment = lab.environment(*split_pair(lab))
    result, left = mounted(scratch, size, "check", "--python", environment, "--output=out")

    assert (result.status, result.out, left, os.listdir()) == (2, "", [], [])
    assert result.err == (
        f"wheelguard: error: the disk that holds {scratch} is full (No space left on device). "
        "Make room, or set TMPDIR to a folder on another disk.\n"
    )


@slow
@pytest.mark.parametrize("command", ["check", "scan", "repair"])
def test_a_disk_that_fills_while_installing(installing, offer, mounted, scratch, command):
    offer(module("pure", "#" * (2 << 20)))
    result, left = mounted(scratch, "size=1m", *installing(command))

    assert (result.status, result.out, left, os.listdir()) == (2, "", [], [])
    assert "since a disk is full" in result.err
    assert str(scratch) in result.err


@slow
def test_a_package_that_meets_a_full_disk_is_not_blamed(lab, cli):
    package = module("odd", "open('/dev/full', 'wb', 0).write(b'x')")
    result = cli("check", "odd", "--python", lab.environment(package))

    assert (result.status, result.out) == (2, "")
    assert "import odd failed, since a disk is full: OSError: [Errno 28]" in result.err


@slow
def test_a_trace_that_a_limit_cuts_short_gives_no_result(scratch):
    limited = ["sh", "-c", 'ulimit -f 600; exec "$@"', "sh"]
    probe = Path("many.py")
    probe.write_text("import ctypes\nfor _ in range(9999): ctypes.CDLL('libc.so.6')['puts']")
    result = finish(start(*limited, *WHEELGUARD, "check", "zlib", "--probe", probe))

    assert (result.status, result.out) == (2, "")
    assert f"the disk that holds {scratch} is full (File too large)" in result.err


@slow
def test_a_full_cache(lab, offer, mounted, tmp_path):
    cache, big = tmp_path / "cache", module("pure", f"text = '{'x' * (2 << 20)}'")
    offer(big)

    result, left = mounted(cache, "size=1m", *scenario("pure"))
    assert (result.status, "since a disk is full" in result.out) == (2, True)
    assert [name for name in left if not name.endswith(".lock")] == ["environments"]

    result, left = mounted(cache, "size=4k", "scan", *map(lab.wheel, split_pair(lab)))
    assert (result.status, result.err, left) == (1, "", ["scans"])

    huge = module("pure", "text = '" + "x" * (66 << 20) + "'")
    environment = lab.environment(huge, module("other", ""))
    result, left = mounted(cache, "size=65m", "check", "pure", "other", "--python", environment)
    assert (result.status, result.err) == (0, "")
    assert not [name for name in left if "/pure/" in name]  # half a .pyc would fail the next import


@slow
def test_a_nearly_full_cache_gets_no_bytecode(lab, mounted, tmp_path):
    arguments = ["check", "pure", "--python", lab.environment(module("pure", ""))]
    result, left = mounted(tmp_path / "cache", "size=24k", *arguments)

    assert (result.status, result.err, left) == (0, "", ["bytecode"])


@slow
@pytest.mark.parametrize(
    ("options", "message"),
    [("size=4k", "the disk that holds {} is full"), ("ro", "{}: Read-only file system")],
)
def test_no_room_for_the_report_or_the_wheel(lab, mounted, tmp_path, options, message):
    package, out = split_pair(lab)[0], tmp_path / "out"
    package.files["old/data"] = os.urandom(9000)
    wheel = lab.wheel(package)
    for place, arguments in (
        (out / "report", ["scan", wheel, "--format=html", "--output", out / "report"]),
        (out, ["repair", wheel, "--wheel-dir", out]),
    ):
        result, left = mounted(out, options, *arguments)

        assert (result.status, result.out, left) == (2, "", [])
        assert message.format(place) in result.err


@pytest.mark.parametrize("streams", [">/dev/full", pytest.param(">/dev/full 2>&1", marks=slow)])
def test_no_room_for_standard_output(streams):
    result = finish(start("sh", "-c", f'"$@" {streams}', "sh", *WHEELGUARD, "explain"))

    message = "wheelguard: error: the disk that holds the output is full (No space left on device)."
    assert (result.status, result.err.strip()) == (2, "" if "2>" in streams else message)


@slow
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "home", sampled(["read-only", "read-only with caches", "missing", "none"], 3)
)
def test_a_home_that_cannot_be_written(installing, offer, mounted, monkeypatch, command, home):
    offer(module("pure", ""))
    arguments, folder = installing(command), Path.cwd().with_name("home")
    for name in ("WHEELGUARD_CACHE_DIR", "UV_CACHE_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    if home.startswith("read-only"):
        monkeypatch.setenv("HOME", str(folder))
        if "caches" in home:
            assert finish(start(*WHEELGUARD, *arguments)).status == 0
        result = mounted(folder, "ro", *arguments)[0]
    elif home == "missing":
        monkeypatch.setenv("HOME", "/proc/no/home")  # which not even root can make
        result = finish(start(*WHEELGUARD, *arguments))
    else:
        stranger = ["unshare", "--map-user=54321"]
        if not shutil.which("unshare") or finish(start(*stranger, "true")).status:
            pytest.skip("this host does not let a user take another id")
        result = finish(start(*stranger, *WHEELGUARD, *arguments))

    assert (result.status, result.err) == (0, "")
    assert os.listdir() == ["one.toml" if command == "matrix" else "out"]


@pytest.mark.parametrize("command", ["check", *(pytest.param(c, marks=slow) for c in COMMANDS[1:])])
def test_an_unreachable_index(cli, installing, index, tmp_path, command):
    result = cli(*installing(command))

    said = " ".join((result.out if command == "matrix" else result.err).split())
    assert (result.status, Path("out").exists(), environments(tmp_path)) == (2, False, [])
    assert f"127.0.0.1:{index.getsockname()[1]}" in said
    assert "Connection refused" in said


@slow
def test_an_unreachable_index_does_not_pass_for_one_without_releases(lab, check, index):
    old, new = soname_pair(lab)
    result = check(old, new, options=["--try-pins"])

    assert (result.status, result.errors) == (1, ["soname-clash"])
    [note] = [note for note in result["notes"] if note.startswith("--try-pins could not get")]
    assert f"127.0.0.1:{index.getsockname()[1]}" in note


@slow
def test_runs_that_share_a_cache(lab, offer, tmp_path):
    offer(module("pure", ""))
    scan = ["scan", *map(lab.wheel, split_pair(lab)), "--format=json"]
    jobs = [scenario("pure")] * 3 + [scan] * 3
    results = list(map(finish, [start(*WHEELGUARD, *job) for job in jobs]))
    results.append(finish(start(*WHEELGUARD, *scan)))

    assert [(each.status, each.err) for each in results] == [(0, "")] * 3 + [(1, "")] * 4
    assert all(json.loads(each.out) == json.loads(results[-1].out) for each in results[3:])
    assert [(each / ".complete").exists() for each in environments(tmp_path)] == [True]
    assert len(list(tmp_path.glob("cache/scans/*"))) == 1


@pytest.mark.parametrize("command", ["check", "scan"])
def test_requirements_from_a_pipe(cli, command):
    os.mkfifo("pipe")
    result = cli(command, "-r", "pipe")

    assert (result.status, result.out) == (2, "")
    assert "pipe is a pipe. Save the requirements in a file first." in result.err
