"""The symbols and files that a distribution may ask for by name, at run time."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.signature import is_hashed, stem
from wheelguard.text.python_source import parse_source

HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".pxd")
_SETTINGS = (".pth", ".json", ".toml", ".cfg", ".conf", ".ini")
#: The call by which cffi takes C declarations.
CDEF_CALL = b".cdef("

#: CDLL, PyDLL and LoadLibrary, and then cdll, pydll and dlopen. A pattern is quick if it starts
#: with fixed letters, and two such patterns are quicker than a search for each word.
_CAPITAL_OPENER = re.compile(rb"L(?:(?<=CDL)L|(?<=PyDL)L|oadLibrary)")
_LOWER_OPENER = re.compile(rb"dl(?:(?<=cdl)l|(?<=pydl)l|open)")
_NATIVE_LOOKUP_FUNCTIONS = ("dlopen", "dlmopen", "dlsym", "dlvsym")
#: The Python functions whose arguments may be the name of a symbol or of a library.
_PYTHON_LOOKUP_FUNCTION = re.compile(r"^(get|has)attr$|in_dll|addressof|[Ll]oad|[Ll]ibrary")
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_C_DECLARATION = re.compile(r"(\w+)\s*[(;\[]", re.ASCII)
#: A string that starts a computed name: ``png_``, ``png_%s`` or ``png_{}``.
_NAME_PREFIX = re.compile(r"([A-Za-z]\w+_)(?:$|[%{])", re.ASCII)
_NOT_LIBRARIES = sys.stdlib_module_names | {"self", "cls"}
#: In the modules that cffi generates, each name follows an opcode in a bytes literal.
_CFFI_OPCODE_BYTES = 4


@dataclass(frozen=True)
class NameLookups:
    """The names that a distribution may look up. Keeping too many is safer than renaming one."""

    #: The names that its Python code may pass to ctypes or cffi.
    symbols: frozenset[str]
    #: The starts of the names that its Python code may compute.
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
        # Code cannot compute a hash. A pattern that finds the file will find it after renaming.
        if is_hashed(file.name):
            return False
        short_name = stem(file.name)
        # As in `find_library("png")`.
        if short_name.removeprefix("lib") in self.symbols:
            return True
        # As in "libpng" + suffix, "libpng.so.*" or "libpng.{}".
        computed_name = rf"\b{re.escape(short_name)}(\.so\.?|\.)?($|[*{{%])"
        return re.search(computed_name, self.text, re.MULTILINE) is not None


def read_lookups(dist: Dist, catalog: Catalog) -> NameLookups:
    """Read a distribution's sources, settings, headers and constants. Nothing is run."""
    declared: set[str] = set()
    for header in _read_files(dist, catalog.site, HEADERS):
        declared.update(_WORD.findall(header.decode("latin-1")))

    python = _PythonNames()
    sources = _read_files(dist, catalog.site, (".py",))
    if any(opens_libraries(source) for source in sources):
        for source in sources:
            python.read(source)
        if any(CDEF_CALL in source for source in sources):
            # cffi may be given the text of the headers.
            python.symbols |= declared

    strings = list(python.strings)
    for settings in _read_files(dist, catalog.site, _SETTINGS):
        strings.append(settings.decode("latin-1"))

    constants = {}
    for file in catalog.files(dist):
        if file.elf.symbols.imports.isdisjoint(_NATIVE_LOOKUP_FUNCTIONS):
            continue
        texts = _string_constants(file, catalog)
        constants[file] = frozenset(text for text in texts if _WORD.fullmatch(text))
        strings.extend(sorted(text for text in texts - file.names if ".so" in text))

    return NameLookups(
        symbols=frozenset(python.symbols),
        prefixes=python.prefixes(),
        text="\n".join(strings),
        constants=constants,
        declared=frozenset(declared),
    )


def opens_libraries(source: bytes) -> bool:
    """Tell whether Python source may open a library with ctypes or cffi."""
    if _CAPITAL_OPENER.search(source) or _LOWER_OPENER.search(source):
        return True
    return b"load_library" in source


def symbols_in(source: bytes) -> set[str]:
    """Return the names that some Python source may look up in a library."""
    python = _PythonNames()
    python.read(source)
    return python.symbols


def _read_files(dist: Dist, site: Site, suffixes: tuple[str, ...]) -> list[bytes]:
    return [
        site.read_text(site.path(dist, file))
        for file in dist.files
        if file.endswith(suffixes) and ".dist-info/" not in file
    ]


def _string_constants(file: BinaryFile, catalog: Catalog) -> set[str]:
    # Without a .rodata section, the constants include the dynamic string table.
    joined = catalog.constants(file).replace(file.elf.symbols.strings, b"\0")
    return set(joined.decode("latin-1").split("\0"))


class _PythonNames:
    """Collects the strings of Python sources, and the names that may be those of symbols."""

    def __init__(self) -> None:
        self.symbols: set[str] = set()
        self.strings: list[str] = []

    def read(self, source: bytes) -> None:
        """Add the strings and the names of one source."""
        tree = parse_source(source)
        if tree is None:
            # The source is written for another Python, so any word may be a name.
            text = source.decode("latin-1")
            self.strings.append(text)
            self.symbols.update(_WORD.findall(text))
            return

        nodes = list(ast.walk(tree))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if not isinstance(node, ast.Constant):
                self.symbols.update(_names_looked_up(node))
            elif node not in docstrings:
                self._add_constant(node.value)

    def prefixes(self) -> tuple[str, ...]:
        """Return the strings from which the sources may compute a symbol's name."""
        matches = (_NAME_PREFIX.match(text) for text in self.strings)
        return tuple({match[1] for match in matches if match})

    def _add_constant(self, value: object) -> None:
        if isinstance(value, str):
            self.strings.append(value)
            self.symbols.update(_names_in_string(value))
        elif isinstance(value, bytes):
            text = value.decode("latin-1")
            self.strings.append(text)
            self.symbols.update([text, text[_CFFI_OPCODE_BYTES:]])


def _names_in_string(text: str) -> list[str]:
    """Return the symbol names in a string that is a single name, or that holds C declarations."""
    if _WORD.fullmatch(text):
        # A plain word such as "deflate" is usually an option.
        is_plain_word = text.isalpha() and text.islower()
        return [] if is_plain_word else [text]
    if ";" in text:
        return _C_DECLARATION.findall(text)
    return []


def _names_looked_up(node: ast.AST) -> Iterator[str]:
    """Yield the name in ``lib.name``, ``lib["name"]``, ``getattr(lib, "name")`` and the like."""
    if isinstance(node, ast.Attribute):
        is_other_object = isinstance(node.value, ast.Name) and node.value.id in _NOT_LIBRARIES
        if not is_other_object:
            yield node.attr
    elif isinstance(node, ast.Subscript):
        yield from _string_literals([node.slice])
    elif isinstance(node, ast.Call):
        yield from _string_literals(_name_arguments(node))


def _name_arguments(call: ast.Call) -> Sequence[ast.expr]:
    """Return the arguments of a call that may be the name of a symbol or of a library."""
    if _PYTHON_LOOKUP_FUNCTION.search(_function_name(call)):
        return call.args
    # A ctypes prototype is called as `prototype(("name", lib))`.
    if call.args and isinstance(call.args[0], ast.Tuple) and call.args[0].elts:
        return [call.args[0].elts[0]]
    return []


def _function_name(call: ast.Call) -> str:
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    if isinstance(call.func, ast.Name):
        return call.func.id
    return ""


def _string_literals(nodes: Sequence[ast.expr]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
