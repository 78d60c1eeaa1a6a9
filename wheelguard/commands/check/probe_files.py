"""Turn the files of ``--probe`` into steps, and refuse one that would test nothing."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelguard.errors import WheelguardError
from wheelguard.execution.records import Step
from wheelguard.host import paths
from wheelguard.text.escapes import shell_word
from wheelguard.text.prose import listing
from wheelguard.text.python_source import parse_source

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
#: A call of one of these can run definitions without naming them.
_TEST_RUNNERS = {"main", "globals", "vars", "locals", "loadTestsFromModule", "getmembers"}


def script_steps(files: Sequence[str]) -> tuple[Step, ...]:
    """Make a step of each file."""
    for file in files:
        if not os.path.isfile(file):
            raise WheelguardError(f"the probe {file} is not a file")
        # The interpreter under test judges the syntax.
        if (tree := parse_source(Path(file).read_bytes())) and (problem := _problem(tree)):
            raise WheelguardError(
                f"the probe {file} {problem}. To watch a test suite, use: wheelguard run -- "
                f"python -m pytest {shell_word(file)}"
            )
    is_unique = len({os.path.basename(file) for file in files}) == len(set(files))
    return tuple(
        Step("script", os.path.basename(file) if is_unique else file, file=paths.absolute(file))
        for file in dict.fromkeys(files)
    )


def _problem(tree: ast.Module) -> str | None:
    """Say why a script would pass whatever its tests do."""
    statements = list(_top_level(tree))
    for call in (each.value for each in statements if isinstance(each, ast.Expr)):
        if re.match(r"pytest\.main\(|unittest\.main\(.*exit=False", text := ast.unparse(call)):
            return f"ignores the result of {text.partition('(')[0]}. Let it set the exit status"
    defined = [each for each in statements if isinstance(each, _Definition)]
    # What the statements name may run, and so may all that those definitions name.
    reached = [each for each in statements if not isinstance(each, _Definition)]
    reached += [each for each in defined if any(map(_may_register, each.decorator_list))]
    used: set[str] = set()
    for node in (node for each in reached for node in ast.walk(each)):
        name = node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)
        if name and name not in used:
            used.add(name)
            reached += [each for each in defined if each.name == name and each not in reached]
    kinds = {type(node) for each in reached for node in ast.walk(each)}
    idle = list(filter(_is_test, defined)) if ast.Call in kinds else defined
    has_runner = not _TEST_RUNNERS.isdisjoint(used - {each.name for each in defined})
    if not idle or has_runner or ast.Assert in kinds or any(each in reached for each in idle):
        return None
    return (
        f"defines {listing([each.name for each in idle])}, and never calls "
        f"{'them' if idle[1:] else 'that'}. A probe runs as a plain script, so add the calls to it"
    )


def _top_level(block: ast.AST) -> Iterator[ast.AST]:
    """Yield a module's statements, with the parts of its ``if``, ``try`` and ``with`` blocks."""
    for node in ast.iter_child_nodes(block):
        is_block = isinstance(node, (ast.If, ast.Try, ast.ExceptHandler, ast.With))
        yield from _top_level(node) if is_block else [node]


def _may_register(decorator: ast.expr) -> bool:
    return not ast.unparse(decorator).startswith(("pytest.", "unittest.", "mark.", "mock."))


def _is_test(node: _Definition) -> bool:
    bases = map(ast.unparse, node.bases if isinstance(node, ast.ClassDef) else ())
    return node.name.lower().startswith("test") or any(base.endswith("TestCase") for base in bases)
