"""Compile a test's code so that a failed ``assert`` shows its values, as it does under pytest.

The environment under test may have no pytest. Each expression still runs once, in its own place.
"""

from __future__ import annotations

import ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

# No source can use these names.
FACTORY_NAME = "@new_values"
VALUES_NAME = "@values"

LONGEST_VALUE = 160
# How much of two long values is shown: before their first difference, and in all.
EXCERPT_LEAD = 20
EXCERPT_LENGTH = 60

MODULE_TYPE = type(ast)
OPERATOR_SIGNS: dict[type[ast.AST], str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not ",
    ast.Invert: "~",
    ast.UAdd: "+",
    ast.USub: "-",
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.MatMult: "@",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.BitAnd: "&",
}
#: The fields of a node whose values are shown. Any other node is shown as one value.
OPERAND_FIELDS: dict[type[ast.AST], tuple[str, ...]] = {
    ast.BoolOp: ("values",),
    ast.Compare: ("left", "comparators"),
    ast.BinOp: ("left", "right"),
    ast.UnaryOp: ("operand",),
    ast.Call: ("func", "args", "keywords"),
    ast.Attribute: ("value",),
    ast.Starred: ("value",),
    ast.keyword: ("value",),
}
#: Keeping the result of ``a and b`` or ``a < b < c`` would ask an operand for its truth twice.
#: A starred argument and a keyword have no value of their own.
NODES_NOT_KEPT = (ast.BoolOp, ast.Compare, ast.UnaryOp, ast.Starred, ast.keyword)


def compile_test(source: bytes, path: str, namespace: dict[str, Any]) -> CodeType:
    """Compile source that is to run in ``namespace``. ``PYTHONOPTIMIZE`` removes no assert."""
    # A syntax error must come from here: a frame of ast.parse would make it look like a failure.
    tree = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    rewriter = AssertRewriter()
    rewritten = ast.fix_missing_locations(rewriter.visit(tree))

    def new_values(number: int) -> AssertValues:
        return AssertValues(rewriter.tests[number])

    namespace[FACTORY_NAME] = new_values
    code: CodeType = compile(rewritten, path, "exec", dont_inherit=True, optimize=0)
    return code


class AssertPart:
    """An expression in an assert, with the expressions inside it."""

    def __init__(self, node: Any, number: int) -> None:
        self.node = node
        self.number = number
        self.operands: list[AssertPart] = []


class AssertRewriter(ast.NodeTransformer):
    """Passes the value of each part of an assert through ``AssertValues.keep``."""

    def __init__(self) -> None:
        #: The whole expression of each assert.
        self.tests: list[AssertPart] = []
        self.part_count = 0

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """Leave a decorated function alone. A JIT compiler could not compile the added calls."""
        if node.decorator_list:
            return node
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        """Put an assert between statements that create and delete the object for its values."""
        # A tuple is always true, and Python must still warn of that.
        if isinstance(node.test, ast.Tuple):
            return [node]

        number = len(self.tests)
        node.test = self.rewrite(node.test, self.tests)
        if node.msg is None:
            node.msg = call_on_values("explain")
        else:
            node.msg = call_on_values("explain", node.msg)

        factory = ast.Name(FACTORY_NAME, ast.Load())
        new_values = ast.Call(func=factory, args=[ast.Constant(number)], keywords=[])
        before = ast.Assign(targets=[ast.Name(VALUES_NAME, ast.Store())], value=new_values)
        after = ast.Delete(targets=[ast.Name(VALUES_NAME, ast.Del())])
        return [ast.copy_location(before, node), node, ast.copy_location(after, node)]

    def rewrite(self, node: Any, parts: list[AssertPart]) -> Any:
        """Return an expression that also keeps its values, and add its part to ``parts``."""
        self.part_count += 1
        part = AssertPart(node, self.part_count)
        parts.append(part)
        for field in OPERAND_FIELDS.get(type(node), ()):
            value = getattr(node, field)
            if isinstance(value, list):
                setattr(node, field, [self.rewrite(operand, part.operands) for operand in value])
            else:
                setattr(node, field, self.rewrite(value, part.operands))

        if isinstance(node, NODES_NOT_KEPT):
            return node
        return ast.copy_location(call_on_values("keep", ast.Constant(part.number), node), node)


def call_on_values(method: str, *arguments: ast.expr) -> ast.Call:
    """Make the call of a method of the running assert's ``AssertValues``."""
    function = ast.Attribute(value=ast.Name(VALUES_NAME, ast.Load()), attr=method, ctx=ast.Load())
    return ast.Call(func=function, args=list(arguments), keywords=[])


class AssertValues:
    """The values of one run of one assert."""

    def __init__(self, test: AssertPart) -> None:
        self.test = test
        self.kept: dict[int, object] = {}
        #: The lines that say where a value came from, the innermost value first.
        self.origins: list[str] = []

    def keep(self, number: int, value: object) -> object:
        self.kept[number] = value
        return value

    def explain(self, *own_messages: object) -> str:
        """Return the assert's own message, if it has one, and then the assert with its values."""
        lines = [safely(str, message) for message in own_messages]
        lines.append(f"assert {self.show(self.test)}")
        for origin in dict.fromkeys(reversed(self.origins)):
            lines.append(f"  where {origin}")
        lines.extend(self.first_difference())
        return "\n".join(lines)

    def has_run(self, part: AssertPart) -> bool:
        """Say whether a part was evaluated. ``and``, ``or`` and ``a < b < c`` may stop early."""
        if part.number in self.kept:
            return True
        return any(self.has_run(operand) for operand in part.operands)

    def show(self, part: AssertPart) -> str:
        """Write an expression with values in place of its names and calls."""
        node = part.node
        evaluated = [operand for operand in part.operands if self.has_run(operand)]
        if isinstance(node, ast.BoolOp) and len(evaluated) == 1:
            return self.show(evaluated[0])
        operands = [self.show_operand(operand, outer=part) for operand in evaluated]

        if isinstance(node, ast.Compare):
            text, *right_sides = operands
            for operator, right in zip(node.ops, right_sides):
                text += f" {sign(operator)} {right}"
            return text
        if isinstance(node, (ast.BinOp, ast.BoolOp)):
            return f" {sign(node.op)} ".join(operands)
        if isinstance(node, ast.UnaryOp):
            return sign(node.op) + operands[0]
        if isinstance(node, ast.Starred):
            return f"*{operands[0]}"
        if isinstance(node, ast.keyword):
            return f"{node.arg}={operands[0]}" if node.arg else f"**{operands[0]}"
        return self.show_value(part, operands)

    def show_value(self, part: AssertPart, operands: list[str]) -> str:
        """Write the kept value of a part, and note where that value came from."""
        node = part.node
        value = self.kept[part.number]
        # For a function, a class or a module, the name says more than the value.
        if callable(value) or issubclass(type(value), MODULE_TYPE):
            if isinstance(node, ast.Name):
                return node.id
            if isinstance(node, ast.Attribute):
                return f"{operands[0]}.{node.attr}"

        text = shortened(one_line(value))
        if isinstance(node, ast.Attribute):
            self.origins.append(f"{text} = {operands[0]}.{node.attr}")
        elif isinstance(node, ast.Call):
            function, *arguments = operands
            self.origins.append(f"{text} = {function}({', '.join(arguments)})")
        return text

    def show_operand(self, part: AssertPart, outer: AssertPart) -> str:
        """Write an operand, in brackets where its meaning could change without them."""
        text = self.show(part)
        is_argument = isinstance(outer.node, (ast.Call, ast.keyword))
        if binds_loosely(part.node) and not is_argument:
            return f"({text})"
        return text

    def first_difference(self) -> list[str]:
        """Show where the two sides of ``==`` first differ, if they are too long to be shown."""
        if not is_equality(self.test.node):
            return []
        if any(side.number not in self.kept for side in self.test.operands):
            return []
        left, right = (one_line(self.kept[side.number]) for side in self.test.operands)
        if left == right or max(len(left), len(right)) <= LONGEST_VALUE:
            return []

        start = max(common_prefix_length(left, right) - EXCERPT_LEAD, 0)
        ellipsis = "..." if start > 0 else ""
        return [
            "  The first difference:",
            f"    {ellipsis}{left[start : start + EXCERPT_LENGTH]}",
            f"    {ellipsis}{right[start : start + EXCERPT_LENGTH]}",
        ]


def sign(operator: ast.AST) -> str:
    return OPERATOR_SIGNS[type(operator)]


def binds_loosely(node: ast.AST) -> bool:
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    return isinstance(node, (ast.BoolOp, ast.Compare, ast.BinOp))


def is_equality(node: ast.AST) -> bool:
    """Say whether an expression is ``a == b``."""
    return isinstance(node, ast.Compare) and len(node.ops) == 1 and isinstance(node.ops[0], ast.Eq)


def common_prefix_length(left: str, right: str) -> int:
    for index, (left_character, right_character) in enumerate(zip(left, right)):
        if left_character != right_character:
            return index
    return min(len(left), len(right))


def safely(convert: Callable[[object], str], value: object) -> str:
    """Call ``str`` or ``repr``. An error in either must not hide the failed assert."""
    try:
        return convert(value)
    except Exception as error:
        return f"<{type(value).__name__}, whose {convert.__name__}() raises {type(error).__name__}>"


def one_line(value: object) -> str:
    lines = [line.strip() for line in safely(repr, value).splitlines()]
    return " ".join(line for line in lines if line)


def shortened(text: str) -> str:
    if len(text) <= LONGEST_VALUE:
        return text
    half = LONGEST_VALUE // 2
    return f"{text[:half]}...{text[-half:]}"
