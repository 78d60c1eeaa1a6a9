"""Learn which files the process of an import order loads, in the best way that a system has."""

from __future__ import annotations

from wheelguard.environment.interpreter import Interpreter
from wheelguard.execution.tracing.tracer import LoadTracer
from wheelguard.host.facilities import FACILITIES


def tracer_for(interpreter: Interpreter) -> type[LoadTracer]:
    """Choose how to trace the processes of an interpreter."""
    # The imports are lazy, so that a run loads only the code for its own system.
    if FACILITIES == "linux" and interpreter.is_glibc:
        from wheelguard.execution.tracing.ld_debug import LdDebugTracer

        return LdDebugTracer
    if FACILITIES == "windows":
        from wheelguard.execution.tracing.dll_events import DllTracer

        return DllTracer
    from wheelguard.execution.tracing.image_list import ImageListTracer

    return ImageListTracer
