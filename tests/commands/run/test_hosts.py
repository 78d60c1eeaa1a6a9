"""A failure belongs to the process that ran the user's code, whoever reports it."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.lab import Package, module

#: Runs cells as a real kernel does: from memory, under made-up names, and with no `traceback`.
KERNEL = r"""
    import asyncio, json, linecache, os, sys
    shared = {"__name__": "__main__"}

    def magic(body):
        exec(compile(body, "<timed>", "exec"), shared)

    async def run(number, cell):
        first, _, body = cell.partition("\n")
        lines = [f"{e!r}" if e.startswith("%") else e for e in cell.lstrip("\n").splitlines()]
        text = f"magic({body!r})" if first.startswith("%%") else "\n".join(lines)
        name = os.environ.get("CELL_NAME", "/nowhere/{}/{}.py").format(os.getpid(), number)
        linecache.cache[name] = len(text), None, text.splitlines(True), name
        try:
            exec(compile(text, name, "exec"), shared)
        except Exception as error:
            sys.last_value = error
            return f"{type(error).__name__} in {linecache.getline(name, 1)}: {error}"

    shared["magic"] = magic
    for number, line in enumerate(sys.stdin):
        print(json.dumps(asyncio.run(run(number, json.loads(line)))), flush=True)
"""
CLIENT = """
    import json, os, subprocess, sys
    import client

    command = [sys.executable, "-m", "kernel"]
    kernel = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    try:
        for cell in json.load(open(os.environ.get("NOTEBOOK") or sys.argv[1]))["cells"]:
            if cell["cell_type"] == "code":
                print(json.dumps("".join(cell["source"])), file=kernel.stdin, flush=True)
                reply = json.loads(kernel.stdout.readline() or '"the kernel died"')
                if reply and "--allow-errors" not in sys.argv:
                    raise RuntimeError(f"a cell failed\\n{reply}")
    finally:
        kernel.kill() if "--kill" in sys.argv else kernel.stdin.close()
        kernel.wait()
"""
CRASH = "int crash(int *nowhere) { return *nowhere; }"


def write_notebook(name, *cells):
    """The first cell is text, so the code starts in cell 2."""
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    Path(name).write_text(json.dumps({"cells": [{"cell_type": "markdown", "source": ""}, *code]}))


@pytest.fixture
def execute(lab, reported):
    """Run cells through a client that has native code and is started by its package's script."""

    def run(cells, *packages, arguments=("work.ipynb",), options=()):
        write_notebook("work.ipynb", *cells)
        client = lab.native("client", "")
        client.files["execute.py"] = CLIENT
        kernel = Package("kernel", {"kernel.py": KERNEL})
        python = lab.environment(client, kernel, *packages) / "bin/python"
        return reported("run", *options, after=["--", python, "-m", "execute", *arguments])

    return run


def headline(result):
    (error,) = result.findings("error")
    return error["message"].partition("\n")[0]


def test_the_failure_is_the_kernels_and_its_place_is_a_cell(execute, quiet_pair):
    cells = ["import old", "%magic\nimport new", "total = new.add(2, 3)", "\n\nassert total == 5"]
    result = execute(cells, *quiet_pair)
    assert result.errors == ["split-library"]
    assert headline(result).startswith("the kernel of execute fails at work.ipynb:cell 5:3,")
    origins = result.findings("error")[0]["origins"]
    locations = []
    for origin in origins:
        locations += [step["location"] for step in origin["imports"]]
    assert locations == [
        {"file": "work.ipynb:cell 2", "line": 1},
        {"file": "work.ipynb:cell 3", "line": 2},
    ]
    assert "    assert total == 5\n" in result["runs"][1]["stack"]
    assert "kernel.py" not in result["runs"][1]["stack"]


def test_an_ordinary_failure_in_a_kernel_that_is_then_killed(execute, quiet_pair, monkeypatch):
    monkeypatch.setenv("CELL_NAME", "<input-{}-{}>")
    cells = ["import old, new", "%%time\nx = 0\n1 / x"]
    result = execute(cells, *quiet_pair, arguments=["work.ipynb", "--kill"])
    assert result.errors == ["unexplained-failure"]
    assert headline(result) == "the kernel of execute fails at work.ipynb:cell 3:3"
    assert "ZeroDivisionError" in result.findings("error")[0]["message"]


def test_a_kernel_that_crashes_in_a_notebook_that_no_command_names(execute, lab, monkeypatch):
    monkeypatch.setenv("NOTEBOOK", "work.ipynb")
    write_notebook("another.ipynb", "import bomb", "pass")
    Path("broken.ipynb").write_text('{"cells": [1]}')
    cells = ["import bomb", "\nbomb.lib.crash(None)"]
    result = execute(cells, lab.native("bomb", CRASH), arguments=[])
    assert headline(result) == "the kernel of execute crashes at work.ipynb:cell 3:2"
    assert result["runs"][1]["process"]["library"].endswith("libbomb.so")
    assert result["runs"][1]["stack"].count("File ") == 1


def test_cells_of_an_unknown_notebook_are_counted_as_they_ran(execute, monkeypatch):
    write_notebook("hidden", "x = 0", "y = 1", "y / x")
    monkeypatch.setenv("NOTEBOOK", "hidden")
    result = execute(["x = 0"], arguments=[])
    assert headline(result) == "the kernel of execute fails at <executed cell 3>:1"


@pytest.mark.slow
def test_a_copy_that_the_command_writes_is_not_the_notebook(execute):
    cells = ["import shutil; shutil.copy('work.ipynb', 'copy.ipynb')", "1 / 0"]
    result = execute(cells, arguments=["work.ipynb", "copy.ipynb"])
    assert headline(result).endswith("work.ipynb:cell 3:1")


@pytest.mark.slow
def test_a_failure_that_the_client_allows_is_no_finding(execute):
    result = execute(["1 / 0"], arguments=["work.ipynb", "--allow-errors"])
    assert (result.status, result["findings"]) == (0, [])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_rerun_proves_the_cause_on_the_notebook(execute, quiet_pair):
    cells = ["import old", "import new", "assert new.add(2, 3) == 5"]
    (error,) = execute(cells, *quiet_pair, options=["--rerun"]).findings("error")
    assert (error["rule"], error["evidence"]) == ("split-library", "proven")
    assert (error["fixes"][0]["kind"], error["fixes"][0]["status"]) == ("reorder", "verified")


def test_a_packages_own_program_does_not_fail_in_an_import(execute):
    assert headline(execute([], arguments=["absent.ipynb"])) == "execute fails"


WORK = """
    import concurrent.futures, multiprocessing, sys
    def work():
        import old, new
        assert new.add(2, 3) == 5, "the sum is not what it should be"
    def report(send):
        try:
            work()
        except Exception as error:
            send(error)
    def by_pool(context):
        concurrent.futures.ProcessPoolExecutor(1, context).submit(work).result()
    def by_queue(context):
        queue = context.Queue()
        context.Process(target=report, args=[queue.put]).start()
        raise queue.get()
    def by_pipe(context):
        ours, theirs = context.Pipe()
        context.Process(target=report, args=[theirs.send]).start()
        sys.exit(f"it failed: {ours.recv()}")
    if __name__ == "__main__":
        globals()[sys.argv[1]](multiprocessing.get_context(sys.argv[2]))
"""


@pytest.mark.parametrize(
    ("route", "method"), [("by_pool", "forkserver"), ("by_queue", "spawn"), ("by_pipe", "fork")]
)
def test_a_worker_belongs_to_the_script_and_not_to_its_launcher(
    lab, reported, quiet_pair, route, method
):
    python = lab.environment(*quiet_pair) / "bin/python"
    script = lab.file("main.py", WORK)
    shutil.copy(script, "main.py")
    result = reported("run", after=["--", "env", python, "main.py", route, method])
    assert result.errors == ["split-library"]
    assert headline(result).startswith("a worker of main.py fails at main.py:5,")


def test_an_exception_that_a_worker_only_handles_is_not_the_failure(run):
    script = """
        import multiprocessing, coping
        queue = multiprocessing.get_context("fork").Queue()
        multiprocessing.get_context("fork").Process(target=coping.work, args=[queue]).start()
        raise SystemExit(queue.get())
    """
    coping = """
        def work(queue):
            try:
                {}["a key that is not there"]
            except KeyError:
                queue.put(3)
    """
    result = run(script, module("coping", coping))
    assert [process["outcome"] for process in result["runs"]] == ["error", "ok"]
    assert "exit status 3" in result.findings("error")[0]["message"]
