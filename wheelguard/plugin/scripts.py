"""Turn what a test hands to the fixture into a script for another interpreter."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import os
import re
import symtable
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from wheelguard.errors import WheelguardError
from wheelguard.plugin.literals import places_of
from wheelguard.plugin.source_map import Place, Script
from wheelguard.text.prose import listing

Code = str | os.PathLike[str] | Callable[..., object]


def as_script(
    code: Code, arguments: Sequence[object], callers: Sequence[Place], folder: Path
) -> Script:
    """Take a script as it is, or write other code to a new file in the folder.

    ``callers`` are the lines that have led to this call, the test's own first.
    """
    __tracebackhide__ = True
    call = callers[0]
    if not isinstance(code, (str, os.PathLike)):
        source, places = _script_for(code, arguments, call)
    elif arguments:
        raise WheelguardError("only a function takes arguments")
    elif not isinstance(code, str) or re.fullmatch(r"\S+\.py", code):
        if not os.path.isfile(code):
            raise WheelguardError(f"the script {os.fspath(code)} is not a file")
        return Script(Path(code).absolute().as_posix(), call)
    else:
        source, places = textwrap.dedent(code), places_of(code, callers) or [call]
    # A report calls the script by this name. Its folder goes on sys.path, and no import finds it.
    colon = "@" if os.name == "nt" else ":"  # Windows allows no colon in a name
    file = folder.resolve() / f"{os.path.basename(call[0])}{colon}{call[1]}"
    file.write_text(source, "utf-8")
    return Script(file.as_posix(), call, places)


def _script_for(
    function: Callable[..., object], arguments: Sequence[object], call: Place
) -> tuple[str, list[Place]]:
    """Return a script that defines a function and calls it, and where its lines were written."""
    __tracebackhide__ = True
    if not inspect.isfunction(function) or not function.__name__.isidentifier():
        raise WheelguardError(f"run takes source text, a path or a def, not {function!r}")
    name = function.__name__
    if function.__code__.co_flags & (
        inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    ):
        raise WheelguardError(f"{name} is async or a generator, so a call would not run it")
    try:
        lines, first = inspect.getsourcelines(function)
        inspect.signature(function).bind(*arguments)
    except (OSError, TypeError) as error:
        raise WheelguardError(f"cannot run {name}: {error}") from None
    opening = ["from __future__ import annotations\n"]
    if lines[0][0].isspace():  # dedenting would change the strings that span lines
        opening.append("if True:\n")
    source = "".join([*opening, *lines])
    used = set(_globals(symtable.symtable(source, name, "exec"))) - {*dir(builtins), "__file__"}
    if outer := sorted({*used, *function.__code__.co_freevars} - {name}):
        raise WheelguardError(
            f"{name} runs in another process, where it cannot see {listing(outer, 6)}. "
            "Import inside it, and pass values as arguments."
        )
    file = inspect.unwrap(function).__code__.co_filename
    places = [*[call] * len(opening), *((file, first + at) for at in range(len(lines)))]
    return f"{source}\n{name}({', '.join(map(_literal, arguments))})\n", places


def _globals(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_global() and symbol.is_referenced() and not symbol.is_assigned():
            yield symbol.get_name()
    for child in table.get_children():
        yield from _globals(child)


def _literal(value: object) -> str:
    __tracebackhide__ = True
    if isinstance(value, os.PathLike):
        return f"__import__('pathlib').Path({os.fspath(value)!r})"
    with contextlib.suppress(ValueError, SyntaxError):
        if ast.literal_eval(repr(value)) == value:
            return repr(value)
    raise WheelguardError(f"an argument must be a literal or a path, not {value!r}")
