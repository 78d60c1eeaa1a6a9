"""Turn the files of ``--probe`` into steps, and refuse a file that would test nothing."""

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
_BLOCKS = (ast.If, ast.Try, ast.ExceptHandler, ast.With)
#: A call of one of these functions can run definitions without naming them.
_TEST_RUNNERS = {"main", "globals", "vars", "locals", "loadTestsFromModule", "getmembers"}
#: The decorators of these modules only mark or wrap a test. Any other decorator may call it.
_PASSIVE_DECORATORS = ("pytest.", "unittest.", "mark.", "mock.")
#: Calls that return the result of the tests, and do not exit with that result.
_RETURNING_RUNNER = re.compile(r"pytest\.main\(|unittest\.main\(.*exit=False")


def script_steps(files: Sequence[str]) -> tuple[Step, ...]:
    """Make a step of each file. Raises if a file is missing, or could never fail."""
    distinct_files = list(dict.fromkeys(files))
    for file in distinct_files:
        _validate(file)

    base_names = {os.path.basename(file) for file in distinct_files}
    has_unique_base_names = len(base_names) == len(distinct_files)
    steps = []
    for file in distinct_files:
        name = os.path.basename(file) if has_unique_base_names else file
        steps.append(Step("script", name, file=paths.absolute(file)))
    return tuple(steps)


def _validate(file: str) -> None:
    if not os.path.isfile(file):
        raise WheelguardError(f"the probe {file} is not a file")
    tree = parse_source(Path(file).read_bytes())
    if tree is None:
        return  # the interpreter under test may be newer, so that one judges the syntax
    if problem := _why_it_always_passes(tree):
        raise WheelguardError(
            f"the probe {file} {problem}. To watch a test suite, use: wheelguard run -- "
            f"python -m pytest {shell_word(file)}"
        )


def _why_it_always_passes(tree: ast.Module) -> str | None:
    """Say why a script would pass whatever its tests do. None if the script can fail."""
    statements = list(_top_level(tree))
    if runner := _runner_with_ignored_result(statements):
        return f"ignores the result of {runner}. Let it set the exit status"
    if uncalled := _uncalled_tests(statements):
        names = listing([definition.name for definition in uncalled])
        pronoun = "them" if len(uncalled) > 1 else "that"
        return (
            f"defines {names}, and never calls {pronoun}. "
            "A probe runs as a plain script, so add the calls to it"
        )
    return None


def _top_level(block: ast.AST) -> Iterator[ast.AST]:
    """Yield a module's statements, with the parts of its ``if``, ``try`` and ``with`` blocks."""
    for node in ast.iter_child_nodes(block):
        if isinstance(node, _BLOCKS):
            yield from _top_level(node)
        else:
            yield node


def _runner_with_ignored_result(statements: Sequence[ast.AST]) -> str | None:
    """Name the test runner whose result a statement throws away, if there is such a statement."""
    for statement in statements:
        if isinstance(statement, ast.Expr):
            source = ast.unparse(statement.value)
            if _RETURNING_RUNNER.match(source):
                return source.partition("(")[0]
    return None


def _uncalled_tests(statements: Sequence[ast.AST]) -> list[_Definition]:
    """List a script's tests, if it is certain that none of them runs and nothing else is tested."""
    definitions = [node for node in statements if isinstance(node, _Definition)]
    reached = _nodes_that_may_run(statements, definitions)
    if any(isinstance(node, ast.Assert) for node in reached):
        return []

    defined_names = {definition.name for definition in definitions}
    foreign_names = {_name_used_by(node) for node in reached} - defined_names
    if not foreign_names.isdisjoint(_TEST_RUNNERS):
        return []

    if any(isinstance(node, ast.Call) for node in reached):
        tests = [definition for definition in definitions if _is_test(definition)]
    else:
        # The script calls nothing at all, so each definition was probably meant to run.
        tests = definitions
    if any(test in reached for test in tests):
        return []
    return tests


def _nodes_that_may_run(
    statements: Sequence[ast.AST], definitions: Sequence[_Definition]
) -> set[ast.AST]:
    """Return the nodes of the statements, of the definitions that those name, and so on."""
    pending = [node for node in statements if not isinstance(node, _Definition)]
    pending += [definition for definition in definitions if _has_active_decorator(definition)]
    reached: set[ast.AST] = set()
    while pending:
        statement = pending.pop()
        if statement in reached:
            continue
        nodes = list(ast.walk(statement))
        reached.update(nodes)
        names = {_name_used_by(node) for node in nodes}
        pending += [definition for definition in definitions if definition.name in names]
    return reached


def _name_used_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    return None


def _has_active_decorator(definition: _Definition) -> bool:
    """Say whether a decorator may call a definition, or register it to be called."""
    decorators = [ast.unparse(decorator) for decorator in definition.decorator_list]
    return any(not decorator.startswith(_PASSIVE_DECORATORS) for decorator in decorators)


def _is_test(definition: _Definition) -> bool:
    if definition.name.lower().startswith("test"):
        return True
    if isinstance(definition, ast.ClassDef):
        return any(ast.unparse(base).endswith("TestCase") for base in definition.bases)
    return False
