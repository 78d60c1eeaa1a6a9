"""Turn what a test hands to the fixture into a script for another interpreter."""

from __future__ import annotations

import ast
import builtins
import inspect
import os
import re
import symtable
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType

from wheelguard.errors import WheelguardError
from wheelguard.plugin.literals import places_of
from wheelguard.plugin.source_map import Script, WrittenAt
from wheelguard.text.prose import listing

Code = str | os.PathLike[str] | Callable[..., object]

#: A string of this form is the path of a script. Any other string is source text.
_SCRIPT_PATH = re.compile(r"\S+\.py")
#: The flags of a function whose body does not run when the function is called.
_DEFERRED_FLAGS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MAX_LISTED_NAMES = 6


def as_script(
    code: Code, arguments: Sequence[object], callers: Sequence[WrittenAt], folder: Path
) -> Script:
    """Take a script as it is, or write other code to a new file in the folder.

    ``callers`` are the lines that have led to this call, the test's own first.
    """
    __tracebackhide__ = True
    call = callers[0]
    if not isinstance(code, (str, os.PathLike)):
        source, places = _source_for_function(code, arguments, call)
        return _write_script(source, places, call, folder)

    if arguments:
        raise WheelguardError("only a function takes arguments")

    if isinstance(code, str) and not _SCRIPT_PATH.fullmatch(code):
        places = places_of(code, callers) or [call]
        return _write_script(textwrap.dedent(code), places, call, folder)

    if not os.path.isfile(code):
        raise WheelguardError(f"the script {os.fspath(code)} is not a file")
    return Script(Path(code).absolute().as_posix(), call)


def _write_script(
    source: str, places: Sequence[WrittenAt], call: WrittenAt, folder: Path
) -> Script:
    # Reports show the script's file name, so the file is named after the line of the test. The
    # script's folder goes on sys.path, but no import can find a file of such a name.
    separator = "@" if os.name == "nt" else ":"  # Windows allows no colon in a name
    file = folder.resolve() / f"{os.path.basename(call.file)}{separator}{call.line}"
    file.write_text(source, "utf-8")
    return Script(file.as_posix(), call, places)


def _source_for_function(
    function: Callable[..., object], arguments: Sequence[object], call: WrittenAt
) -> tuple[str, list[WrittenAt]]:
    """Return a script that defines a function and calls it, and where its lines were written."""
    __tracebackhide__ = True
    # The name of a lambda is no identifier.
    if not inspect.isfunction(function) or not function.__name__.isidentifier():
        raise WheelguardError(f"run takes source text, a path or a def, not {function!r}")
    name = function.__name__
    if function.__code__.co_flags & _DEFERRED_FLAGS:
        raise WheelguardError(f"{name} is async or a generator, so a call would not run it")
    try:
        lines, first_line = inspect.getsourcelines(function)
        inspect.signature(function).bind(*arguments)
    except (OSError, TypeError) as error:
        raise WheelguardError(f"cannot run {name}: {error}") from None

    # The annotations may use names that the other process does not have.
    header = ["from __future__ import annotations\n"]
    is_indented = lines[0][0].isspace()
    if is_indented:
        # Dedenting would change the strings that span lines.
        header.append("if True:\n")
    definition = "".join(header + lines)
    _require_self_contained(function, definition)

    file = inspect.unwrap(function).__code__.co_filename
    places = [call] * len(header)
    places += [WrittenAt(file, first_line + offset) for offset in range(len(lines))]
    argument_list = ", ".join(map(_argument_source, arguments))
    return f"{definition}\n{name}({argument_list})\n", places


def _require_self_contained(function: FunctionType, definition: str) -> None:
    """Raise if a function uses a name from its module or from an enclosing function."""
    __tracebackhide__ = True
    name = function.__name__
    outer_names = _global_names(symtable.symtable(definition, name, "exec"))
    outer_names -= {*dir(builtins), "__file__"}
    outer_names.update(function.__code__.co_freevars)
    # The function may call itself.
    outer_names.discard(name)
    if outer_names:
        listed = listing(sorted(outer_names), _MAX_LISTED_NAMES)
        raise WheelguardError(
            f"{name} runs in another process, where it cannot see {listed}. "
            "Import inside it, and pass values as arguments."
        )


def _global_names(table: symtable.SymbolTable) -> set[str]:
    """Return the global names that a scope, or a scope inside it, reads and does not assign."""
    names = set()
    for symbol in table.get_symbols():
        if symbol.is_global() and symbol.is_referenced() and not symbol.is_assigned():
            names.add(symbol.get_name())
    for child in table.get_children():
        names |= _global_names(child)
    return names


def _argument_source(value: object) -> str:
    """Return an expression that gives the value in the other process."""
    __tracebackhide__ = True
    if isinstance(value, os.PathLike):
        return f"__import__('pathlib').Path({os.fspath(value)!r})"
    if not _is_literal(value):
        raise WheelguardError(f"an argument must be a literal or a path, not {value!r}")
    return repr(value)


def _is_literal(value: object) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False
