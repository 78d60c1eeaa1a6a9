"""Keep the bytecode that the child of ``check`` compiles, and use it only for the same source."""

from __future__ import annotations

import _imp
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: The flags of a .pyc file that holds the hash of its source, and is to be checked (PEP 552).
CHECKED_HASH = b"\x03\0\0\0"
HEADER_SIZE = 16
DAMAGE_ERRORS = (EOFError, ImportError, TypeError, ValueError)


class BytecodeCache:
    """Stores bytecode with the hash of its source.

    Python's usual test, by size and date, misses a replaced file: installers and images often give
    all files the same date.
    """

    def __init__(self, folder: str) -> None:
        """With an empty ``folder``, bytecode goes to its usual place."""
        self.folder = folder
        self.machinery: Any = sys.modules["_frozen_importlib_external"]
        self.real_get_code = self.machinery.SourceFileLoader.get_code
        self.real_prefix = getattr(sys, "pycache_prefix", None)  # from 3.8 on

    def install(self) -> None:
        def get_code(loader: Any, name: str) -> Any:
            path = loader.get_filename(name)
            code = self.stored_code(loader, name, path)
            if code is None:
                source = loader.get_data(path)
                code = loader.source_to_code(source, path)
                # wheelguard's own folder may be in the environment under test.
                if self.folder or os.path.dirname(path) != os.path.dirname(__file__):
                    self.store(path, self.header(source), code)
            return code

        self.machinery.SourceFileLoader.get_code = get_code
        sys.pycache_prefix = self.folder or None

    def uninstall(self) -> None:
        loader_class = self.machinery.SourceFileLoader
        del loader_class.get_code  # the class inherits the method, unless a .pth file has set one
        if loader_class.get_code is not self.real_get_code:
            loader_class.get_code = self.real_get_code
        sys.pycache_prefix = self.real_prefix

    def header(self, source: bytes) -> bytes:
        magic: bytes = self.machinery.MAGIC_NUMBER
        return magic + CHECKED_HASH + _imp.source_hash(int.from_bytes(magic, "little"), source)

    def stored_code(self, loader: Any, name: str, path: str) -> Any:
        """Return the stored code of a source file, or None if there is none that fits."""
        try:
            with open(self.machinery.cache_from_source(path), "rb") as file:
                data = file.read()
            if not self.folder and data[4:8] != CHECKED_HASH:
                # An installer wrote this file, as for the standard library. It must stay as it is.
                return self.real_get_code(loader, name)
            if data[:HEADER_SIZE] != self.header(loader.get_data(path)):
                return None
            return self.machinery._compile_bytecode(data[HEADER_SIZE:], name, source_path=path)
        except (OSError, *DAMAGE_ERRORS):
            return None

    def store(self, path: str, header: bytes, code: Any) -> None:
        """Write a whole file or none. A full disk must not fail an import, now or later."""
        target = self.machinery.cache_from_source(path)
        draft = f"{target}.{os.getpid()}.{id(code)}"
        try:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            try:
                with open(draft, "wb") as file:
                    file.write(header + self.machinery.marshal.dumps(code))
                os.replace(draft, target)
            except OSError:
                os.unlink(draft)
        except OSError:
            pass
