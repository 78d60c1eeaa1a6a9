"""What a failed assert says in the code that a test gives to ``import_order.run``."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from wheelguard.execution.inside import assert_values

PROGRAM = f"""
import runpy, sys
namespace = {{}}
code = runpy.run_path({assert_values.__file__!r})["compile_test"](sys.argv[1], "code", namespace)
try:
    exec(code, namespace)
except AssertionError as error:
    print(error)
"""
ROOT = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
OLD_PYTHONS = sorted(str(path) for path in ROOT.glob("versions/3.7.*/bin/python"))

CASES = {
    "x = 1; assert x + 1 == 3, 'no'": "no\nassert (1 + 1) == 3",
    "import os; assert not os.path.join(*'ab').upper()": (
        "assert not 'A/B'\n  where 'A/B' = 'a/b'.upper()\n  where 'a/b' = os.path.join(*'ab')"
    ),
    "assert dict(a=1, **{}) is None": "assert {'a': 1} is None\n  where {'a': 1} = dict(a=1, **{})",
    "assert 0 and 1 / 0": "assert 0",
    "assert 2 < 1 < 1 / 0": "assert 2 < 1",
    "i = iter([1, 2]); assert next(i) == 1; assert [next(i)] == []": "assert [2] == []",
    "class A:\n def __bool__(s): print('asked'); return False\n def __repr__(s): 1 / 0\n"
    "assert A() and 1": (
        "asked\nassert <A, whose repr() raises ZeroDivisionError>\n"
        "  where <A, whose repr() raises ZeroDivisionError> = A()"
    ),
    "def f(n):\n assert n == 0 or f(n - 1) == n\n return n\nf(1)": (
        "assert (1 == 0) or (0 == 1)\n  where 0 = f(1 - 1)"
    ),
    "class A:\n def f(s): assert super().__eq__(s)\n assert f\nA().f(); print('ok')": "ok",
    "same = lambda f: f\n@same\ndef f(): assert 1 == 2, 'as written'\nf()": "as written",
}


def assert_message(source, python=sys.executable, *options):
    return subprocess.check_output([python, *options, "-c", PROGRAM, source], text=True).rstrip()


@pytest.mark.parametrize("python", [sys.executable, *OLD_PYTHONS])
def test_values_are_shown_and_each_expression_runs_once(python):
    assert {source: assert_message(source, python) for source in CASES} == CASES


def test_long_values_are_cut_and_their_difference_is_shown():
    text = assert_message("a = list(range(999)); b = [*a[:500], -1, *a[501:]]; assert a == b")

    assert len(text) < 600
    assert [line[20:33] for line in text.splitlines()[-2:]] == [", 499, 500, 5", ", 499, -1, 50"]


def test_optimizing_removes_no_assert():
    assert assert_message("assert 1 == 2", sys.executable, "-O") == "assert 1 == 2"
