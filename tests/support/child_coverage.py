"""Branch coverage of the code that runs in the interpreter under test.

coverage.py loads native code, which would change what those processes show. So they note their
arcs with this tracer, and running this file hands the notes to coverage.py.
"""

import os
import posix
import sys

VARIABLE = "CHILD_COVERAGE_FILE"
HOME = os.path.realpath(os.path.join(os.path.dirname(__file__), "..", "..", "wheelguard"))


def start(notes):
    seen, paths = set(), {}

    def on_call(frame, event, argument):
        code = frame.f_code
        if code.co_filename not in paths:
            paths[code.co_filename] = os.path.realpath(code.co_filename)
        path, last = paths[code.co_filename], -code.co_firstlineno

        def on_line(frame, event, argument):
            nonlocal last
            if event in ("line", "return"):
                line = frame.f_lineno if event == "line" else -code.co_firstlineno
                if (path, last, line) not in seen:  # at once, since the process may crash
                    seen.add((path, last, line))
                    file = posix.open(notes, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
                    posix.write(file, f"{last} {line} {path}\n".encode())
                    posix.close(file)
                last = line
            return on_line

        return on_line if path.startswith(HOME) else None

    sys.settrace(on_call)


def pth_line():
    """What starts the tracer in a new environment; nothing unless coverage is being measured."""
    notes = os.environ.get(VARIABLE)
    if not notes:
        return ""
    names = {"__file__": __file__, "__name__": "child_coverage"}
    call = f"start({notes!r})"
    return f"import os; exec(open({__file__!r}).read() + {call!r}, {names!r})\n"


if __name__ == "__main__":
    import coverage

    arcs = {}
    with open(os.environ[VARIABLE]) as lines:
        for line in set(lines):
            one, other, path = line.rstrip("\n").split(" ", 2)
            arcs.setdefault(path, set()).add((int(one), int(other)))
    data = coverage.CoverageData(suffix="children")
    data.add_arcs(arcs)
    data.write()
