"""Record which tests a probe defines, and which of them run."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType, FrameType, ModuleType
    from typing import Any, TypeAlias

    from wheelguard.execution.inside import wheelguard_hooks as hooks

    #: A function's name and first line. They stay the same when a worker or pytest compiles the
    #: file again.
    Place: TypeAlias = tuple[str, int]
else:
    import wheelguard_hooks as hooks

#: A function has this flag, and the body of a class does not.
CO_NEWLOCALS = 0x2
MOST_WRAPPERS = 20
#: Through these, a script can get at a function without naming it.
LOOKUP_NAMES = ("globals", "locals", "vars", "eval", "getattr", "getmembers", "__dict__")
FUNCTION_TYPE = type(lambda: None)


class CallTracer:
    """Traces calls only while a function of a probe is still awaited, since tracing is slow."""

    def __init__(self, send: Callable[..., None]) -> None:
        self.send = send
        #: For each probe file, the functions that have not run yet.
        self.awaited: dict[str, set[Place]] = {}
        self.trace_function = self.on_call
        #: "trace" costs less than "profile", but coverage or a debugger may be using that already.
        self.slot = "trace" if sys.gettrace() is None else "profile"
        self.get_function = getattr(sys, f"get{self.slot}")
        self.set_function = getattr(sys, f"set{self.slot}")

    def still_awaited(self) -> dict[str, set[Place]]:
        return {file: set(places) for file, places in list(self.awaited.items())}

    def begin_script(self, code: CodeType) -> None:
        """Await each test of a script, or any function if the script has no tests."""
        functions = {place_of(function) for function in functions_in(code)}
        tests = {(name, line) for name, line in functions if is_test_name(name)}
        if functions:
            self.trace({code.co_filename: tests or functions})

    def trace(self, awaited: dict[str, set[Place]]) -> None:
        self.awaited.update(awaited)
        if not self.awaited or self.get_function() not in (None, self.trace_function):
            return
        hooks.patch_after_import("threading", self.trace_new_threads)
        self.set_function(self.trace_function)

    def trace_new_threads(self, threading: ModuleType) -> None:
        getattr(threading, f"set{self.slot}")(self.trace_function)

    def on_call(self, frame: FrameType, event: str, argument: object) -> None:
        if not self.awaited:
            self.set_function(None)
            return
        call = self.awaited_call(frame) if event == "call" else None
        if call is None:
            return
        file, place = call
        self.send("called", file=file, function=place, runner=runner_above(frame))
        places = self.awaited.get(file, set())
        places.discard(place)
        if not places or not is_test_name(frame.f_code.co_name):
            self.awaited.pop(file, None)

    def awaited_call(self, frame: FrameType) -> tuple[str, Place] | None:
        """Return the file and the place of a frame's function, if that is awaited."""
        file = frame.f_code.co_filename
        places = self.awaited.get(file)
        if places is None or place_of(frame.f_code) not in places:
            return None
        return file, place_of(frame.f_code)

    def end_script(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """Record what the script has defined, unless all that was awaited has run."""
        if code.co_filename not in self.awaited:
            return
        loaded_names = names_loaded_by(code)

        defined = []
        for name, function in defined_functions(namespace, code.co_filename):
            entry = {
                "name": name,
                "function": place_of(function),
                "is_test": is_test_name(function.co_name),
                "is_named": function.co_name in loaded_names,
                "asserts": has_assert(function),
                "takes_arguments": function.co_argcount > 0,
                "is_decorated": is_decorated(function, code),
            }
            defined.append(entry)
        makes_calls = any(step.opname.startswith("CALL") for step in instructions(code))
        self.send(
            "defined",
            file=code.co_filename,
            functions=defined,
            asserts=has_assert(code),
            makes_calls=makes_calls,
            looks_up_names=not loaded_names.isdisjoint(LOOKUP_NAMES),
        )

    def finish(self) -> None:
        """Stop tracing. Calls may have been missed if a debugger or the like has taken over."""
        if self.get_function() is self.trace_function:
            self.set_function(None)
        elif self.awaited:
            self.send("calls missed")


def is_test_name(name: str) -> bool:
    return name.lower().startswith("test")


def place_of(code: CodeType) -> Place:
    return code.co_name, code.co_firstlineno


def code_in(code: CodeType) -> Iterator[CodeType]:
    """Yield the code of all that is defined inside some code, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield constant
            yield from code_in(constant)


def functions_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code_in(code):
        # The names of lambdas and comprehensions are in angle brackets.
        if inner.co_flags & CO_NEWLOCALS and inner.co_name.isidentifier():
            yield inner


def instructions(code: CodeType) -> Iterator[Any]:
    import dis

    return dis.get_instructions(code)


def names_loaded_by(code: CodeType) -> set[object]:
    names = set()
    for part in (code, *code_in(code)):
        for instruction in instructions(part):
            if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
                names.add(instruction.argval)
    return names


def is_decorated(function: CodeType, script: CodeType) -> bool:
    """Say whether a script does more with a new function than to give it its name."""
    steps = list(instructions(script))
    for index, step in enumerate(steps):
        if step.argval is not function:
            continue
        for later in steps[index:]:
            if later.opname.startswith(("CALL", "STORE")):
                return bool(later.opname.startswith("CALL"))
    return False


def has_assert(code: CodeType) -> bool:
    for instruction in instructions(code):
        if instruction.opname == "LOAD_ASSERTION_ERROR" or "AssertionError" in instruction.argrepr:
            return True
    return False


def defined_functions(namespace: dict[str, Any], file: str) -> Iterator[tuple[str, CodeType]]:
    """Yield the functions of a script, and the methods of its test classes, each with its name."""
    candidates = []
    for name, value in list(namespace.items()):
        candidates.append((name, value))
        if issubclass(type(value), type) and is_test_class(value):
            for method_name, method in vars(value).items():
                if is_test_name(method_name):
                    candidates.append((f"{name}.{method_name}", method))

    for name, value in candidates:
        code = own_code_of(value, file)
        if code is not None:
            yield name, code


def is_test_class(candidate: type) -> bool:
    if is_test_name(candidate.__name__):
        return True
    return any(base.__name__.endswith("TestCase") for base in candidate.__mro__)


def own_code_of(value: Any, file: str) -> CodeType | None:
    """Return the code of a function in a file, from behind any decorators.

    A JIT compiler's object is no function, and rightly so: its Python code never runs.
    """
    if type(value) in (staticmethod, classmethod):
        value = value.__func__
    code = None
    for _ in range(MOST_WRAPPERS):
        if type(value) is not FUNCTION_TYPE:
            break
        code = value.__code__
        value = vars(value).get("__wrapped__")
    if code is None or code.co_filename != file or not code.co_name.isidentifier():
        return None
    return code


def runner_above(frame: FrameType | None) -> str | None:
    """Name the test runner that has made a call, if any. pytest can run unittest's tests."""
    packages = set()
    while frame is not None:
        packages.add(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    if "_pytest" in packages:
        return "pytest"
    return "unittest" if "unittest" in packages else None
