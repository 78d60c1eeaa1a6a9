"""A Python that a probe starts excuses the probe's tests only if it calls them."""

import pytest

from tests.support.lab import module
from tests.support.sampling import sampled

START = """
import inspect, multiprocessing, os, subprocess, sys
from multiprocessing import popen_fork
def test_it(): pass
def python(*words, **options): subprocess.run([sys.executable, *words], check=True, **options)
class ForeignPopen(popen_fork.Popen): pass
class ForeignProcess(multiprocessing.Process): _Popen = ForeignPopen
"""
IN_CHILD = "if sys.argv[1:]: test_it()\nelse: "
FORGOTTEN = [
    "python('-c', 'pass')",
    "python('-c', 'pass', env={})",
    "os.system(sys.executable + ' -c pass')",
    "if not sys.argv[1:]: python(__file__, 'child')",
    "ForeignProcess(target=int).start()",
]
CALLED = [
    IN_CHILD + "python(__file__, 'child')",
    IN_CHILD + "python('-I', __file__, 'child')",
    IN_CHILD + "python(os.path.relpath(__file__), 'child', env={})",
    IN_CHILD + "os.system(f'{sys.executable} {__file__} child')",
    IN_CHILD + "python('-c', f'import os; os.system(\"{sys.executable} {__file__} child\")')",
    "if __name__ == '__main__': python('-m', 'unittest', __file__.rpartition('/')[2][:-3],"
    " cwd=os.path.dirname(__file__))\nimport unittest\n"
    "class T(unittest.TestCase):\n def test_all(self): test_it()",
    "ForeignProcess(target=test_it).start()",
    "python('-c', inspect.getsource(test_it) + 'test_it()')",
    "python('-c', 'import os; assert os.environ[\"PYTHONPATH\"] == \"x\"', env={'PYTHONPATH': 'x'})"
    "\ntest_it()",
]


@pytest.mark.parametrize("body", sampled(FORGOTTEN, every=len(FORGOTTEN)))
def test_a_child_that_calls_no_test_is_no_excuse(lab, cli, body):
    python = lab.environment(module("a", ""))
    result = cli("check", "a", "--python", python, "--probe", lab.file("mine.py", START + body))

    assert (result.status, "defines test_it, and never calls" in result.err) == (2, True)


@pytest.mark.parametrize("body", sampled(CALLED, every=len(CALLED)))
def test_a_call_in_a_child_counts(check, body):
    assert check(module("a", ""), probe=START + body).status == 0
