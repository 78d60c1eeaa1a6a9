"""The source's files import each other in no circle, and keep the formats apart."""

import ast
import graphlib
import typing
from pathlib import Path

import wheelguard
from tests.support.manual import ROOT
from wheelguard.model import RuleName
from wheelguard.reporting.pages import pages

HOME = Path(wheelguard.__file__).parent
MODULES = {
    ".".join(file.relative_to(HOME.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in HOME.rglob("*.py")
}


def imported_by(file):
    """Also inside functions, and for type checkers."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_no_imports_run_in_a_circle():
    graph = {name: MODULES.keys() & set(imported_by(file)) for name, file in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_test_imports_another_test():
    for file in (ROOT / "tests").rglob("*.py"):
        own = [name for name in imported_by(file) if name and name.startswith("tests.")]
        assert all(name.startswith("tests.support") for name in own), file


def test_the_type_of_rule_names_has_the_rules_that_have_a_page():
    assert set(typing.get_args(RuleName)) == set(pages())


#: What holds on every system, and so knows a native file only by its common interface.
FOR_EVERY_SYSTEM = (
    "wheelguard.commands.",
    "wheelguard.environment.",
    "wheelguard.reporting.",
    "wheelguard.inventory.",
    "wheelguard.rules.binding_registry",
    "wheelguard.install.",
    "wheelguard.rules.file_overlap",
    "wheelguard.rules.missing_capability",
    "wheelguard.rules.numpy_abi",
    "wheelguard.rules.manylinux",
    "wheelguard.rules.threading_runtime",
)


def test_code_for_every_system_reaches_for_no_format():
    reaching = [
        f"{name}:{node.lineno}"
        for name, file in MODULES.items()
        if name.startswith(FOR_EVERY_SYSTEM)
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Attribute) and node.attr in ("elf", "pe", "macho")
    ]
    assert reaching == []
