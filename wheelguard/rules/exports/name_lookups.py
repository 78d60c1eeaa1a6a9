"""The symbols and files that a distribution may ask for by name, at run time."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.signature import is_hashed, stem
from wheelguard.text.python_source import parse_source

_SETTINGS = (".pth", ".json", ".toml", ".cfg", ".conf", ".ini")
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".pxd")
_OPENS = (b"CDLL", b"PyDLL", b"cdll", b"pydll", b"LoadLibrary", b"dlopen", b"load_library")
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_DECLARED = re.compile(r"(\w+)\s*[(;\[]", re.ASCII)
_PREFIX = re.compile(r"([A-Za-z]\w+_)(?:$|[%{])", re.ASCII)
_NOT_LIBRARIES = sys.stdlib_module_names | {"self", "cls"}
_CFFI_OPCODE_BYTES = 4


@dataclass(frozen=True)
class NameLookups:
    """The names that a distribution may look up. Keeping too many is safer than renaming one."""

    #: The names that its Python code may pass to ctypes or cffi, and prefixes of computed names.
    symbols: frozenset[str]
    prefixes: tuple[str, ...]
    #: The strings in its Python code, its settings, and its files that call ``dlopen``.
    text: str
    #: The string constants of each file that calls ``dlsym``.
    constants: dict[BinaryFile, frozenset[str]]
    #: The words in its headers, against which other projects compile.
    declared: frozenset[str]

    def wants_symbol(self, name: str) -> bool:
        """Tell whether Python code may look a symbol up."""
        return name in self.symbols or name.startswith(self.prefixes)

    def wants_file(self, file: BinaryFile) -> bool:
        """Tell whether code may open a library by a name that would not match after renaming."""
        if any(name in self.text for name in file.names):
            return True
        if is_hashed(file.name):
            return False
        short = stem(file.name)
        computed = rf"\b{re.escape(short)}(\.so\.?|\.)?($|[*{{%])"
        bare = short.removeprefix("lib")
        return bare in self.symbols or re.search(computed, self.text, re.MULTILINE) is not None


def read_lookups(dist: Dist, catalog: Catalog) -> NameLookups:
    """Read a distribution's sources and constants. Nothing is run."""

    def texts(*suffixes: str) -> list[bytes]:
        files = (f for f in dist.files if f.endswith(suffixes) and ".dist-info/" not in f)
        return [catalog.site.read_text(catalog.site.path(dist, file)) for file in files]

    sources = texts(".py")
    declared = {word for text in texts(*HEADERS) for word in _WORD.findall(text.decode("latin-1"))}
    symbols: set[str] = set()
    strings: list[str] = []
    if any(map(opens_libraries, sources)):
        for source in sources:
            _read_source(source, symbols, strings)
        if any(b".cdef(" in source for source in sources):  # cffi may be fed the headers
            symbols |= declared
    prefixes = {found[1] for found in map(_PREFIX.match, strings) if found}
    strings += (text.decode("latin-1") for text in texts(*_SETTINGS))

    constants = {}
    for file in catalog.files(dist):
        if not file.elf.symbols.imports.isdisjoint(["dlopen", "dlmopen", "dlsym", "dlvsym"]):
            found = _constants(file, catalog)
            constants[file] = frozenset(filter(_WORD.fullmatch, found))
            strings += sorted(each for each in found - file.names if ".so" in each)
    return NameLookups(
        frozenset(symbols), tuple(prefixes), "\n".join(strings), constants, frozenset(declared)
    )


def opens_libraries(source: bytes) -> bool:
    """Tell whether Python source may open a library with ctypes or cffi."""
    return any(word in source for word in _OPENS)


def symbols_in(source: bytes) -> set[str]:
    """Return the names that some Python source may look up in a library."""
    _read_source(source, symbols := set[str](), [])
    return symbols


def _constants(file: BinaryFile, catalog: Catalog) -> set[str]:
    # Without a .rodata section, the constants include the dynamic string table.
    joined = catalog.constants(file).replace(file.elf.symbols.strings, b"\0")
    return set(joined.decode("latin-1").split("\0"))


def _read_source(source: bytes, symbols: set[str], strings: list[str]) -> None:
    if not (tree := parse_source(source)):  # it is written for another Python
        strings.append(source.decode("latin-1"))
        symbols.update(_WORD.findall(strings[-1]))
        return
    nodes = list(ast.walk(tree))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Constant) and node not in docstrings:
            if isinstance(node.value, str):
                strings.append(node.value)
                symbols.update(_names_in(node.value))
            elif isinstance(node.value, bytes):  # as in the modules that cffi generates
                strings.append(text := node.value.decode("latin-1"))
                symbols.update([text, text[_CFFI_OPCODE_BYTES:]])
        else:
            symbols.update(_names_asked(node))


def _names_in(text: str) -> list[str]:
    """Return the symbol names in a string. A plain word such as "deflate" is usually an option."""
    if _WORD.fullmatch(text):
        return [] if text.isalpha() and text.islower() else [text]
    return _DECLARED.findall(text) if ";" in text else []


def _names_asked(node: ast.AST) -> Iterator[str]:
    """Yield the name in ``lib.name``, ``lib["name"]``, ``getattr(lib, "name")`` and the like."""
    operands: list[ast.expr] = []
    if isinstance(node, ast.Attribute):
        if not (isinstance(node.value, ast.Name) and node.value.id in _NOT_LIBRARIES):
            yield node.attr
    elif isinstance(node, ast.Subscript):
        operands = [node.slice]
    elif isinstance(node, ast.Call):
        function = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if re.search("^(get|has)attr$|in_dll|addressof|[Ll]oad|[Ll]ibrary", function):
            operands = node.args
        elif node.args and isinstance(node.args[0], ast.Tuple):  # prototype(("name", lib))
            operands = node.args[0].elts[:1]
    for operand in operands:
        if isinstance(operand, ast.Constant) and isinstance(operand.value, str):
            yield operand.value
