"""llvmlite's copy of LLVM."""

from __future__ import annotations

PACKAGES = ("llvmlite",)


def assemble() -> tuple[object, object]:
    from llvmlite import binding

    module = binding.parse_assembly("define i32 @answer() { ret i32 42 }")
    module.verify()
    copy = binding.parse_bitcode(module.as_bitcode())
    return [function.name for function in copy.functions], ["answer"]


CALL_PROBES = {"llvmlite.assemble": assemble}
