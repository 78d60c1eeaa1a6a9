"""See the signs that a package does not fit its dependency, also where the package hides them.

Nothing here runs code of a package: objects are only read through their dictionaries.
"""

from __future__ import annotations

import _warnings
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

MODULE = type(sys)
FUNCTIONS = (type(len), type(lambda: None))
#: The functions that raise an AttributeError on behalf of the line that asked for the name.
ATTRIBUTE_HOOKS = ("__getattr__", "__getattribute__")
#: cffi's libraries are all of one class, whoever made them. Their error names the real module.
CFFI_MESSAGE = "cffi library '"


class WarningListener:
    """A warning filter that matches nothing, and so hears each warning without changing its fate.

    Python asks a filter's pattern to ``match`` the text before it looks at the next filter.
    """

    pattern = "(?!)"

    def __init__(self, on_warning: Callable[[str], None]) -> None:
        self.on_warning = on_warning
        self.filter = ("default", self, Warning, None, 0)
        self.filters = current_filters()

    def match(self, text: str) -> None:
        self.on_warning(text)

    def start(self) -> None:
        self.filters.insert(0, self.filter)

    def stop(self) -> None:
        # Meanwhile, a package may have put a copy in the place of the list.
        for filters in (self.filters, current_filters()):
            if self.filter in filters:
                filters.remove(self.filter)


def current_filters() -> list[Any]:
    filters = getattr(sys.modules.get("warnings", _warnings), "filters", None)
    return filters if isinstance(filters, list) else []


def absent_name(error: BaseException) -> tuple[str, str, FrameType, bool] | None:
    """Describe the name that some code has asked a module or an object for in vain.

    Return the name, the file that the object is from, the frame that asked, and whether the object
    is an instance, which may have been an argument of the wrong type.
    """
    frame = asking_frame(error)
    text = str(error)
    if frame is None or "partially initialized" in text:  # the name would have come later
        return None

    is_instance = False
    if isinstance(error, ModuleNotFoundError):
        name = str(error.name)
        file = module_file(name.rpartition(".")[0])
    elif isinstance(error, ImportError) and text.startswith("cannot import name '"):
        name = text.split("'")[1]
        file = module_file(str(error.name))
    elif isinstance(error, AttributeError):
        name = attribute_name(error)
        # A name that is not in the code is one that the caller has chosen. Cython lists no names.
        if not name or (frame.f_code.co_names and name not in frame.f_code.co_names):
            return None
        if text.startswith(CFFI_MESSAGE):
            file = module_file(text.split("'")[1])
        else:
            holder = attribute_holder(error, frame)
            is_instance = not issubclass(type(holder), (MODULE, type))
            file = origin(holder)
    else:
        return None
    return (name, file, frame, is_instance) if file else None


def asking_frame(error: BaseException) -> FrameType | None:
    """Return the innermost frame that does not only look a name up for another."""
    asking = None
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        is_own = str(entry.tb_frame.f_globals.get("__name__")).startswith("wheelguard_")
        is_hook = code.co_name in ATTRIBUTE_HOOKS or code.co_filename.startswith("<frozen")
        if not is_own and not is_hook:
            asking = entry.tb_frame
        entry = entry.tb_next
    return asking


def attribute_name(error: AttributeError) -> str:
    name = getattr(error, "name", None)  # from 3.10 on
    if isinstance(name, str):
        return name
    quoted = str(error).partition("\n")[0].split("'")[1::2]
    return quoted[1] if len(quoted) > 1 else ""


def attribute_holder(error: AttributeError, frame: FrameType) -> object:
    """Return the object that lacks an attribute. Before 3.10, only the message tells."""
    if hasattr(error, "obj"):
        return error.obj
    kind, _, rest = str(error).partition(" '")
    name = rest.partition("'")[0]
    for value in list(frame.f_globals.values()):
        is_module = kind == "module" and type(value) is MODULE
        if is_module and vars(value).get("__name__") == name:
            return value
        is_class = kind == "type object" and issubclass(type(value), type)
        if is_class and value.__name__ == name.rpartition(".")[2]:
            return value
    return sys.modules.get(name) if kind == "module" else None


def origin(holder: Any) -> str | None:
    """Return the file that a module, a class or the class of an instance is from."""
    if not issubclass(type(holder), MODULE):
        holder_class = holder if issubclass(type(holder), type) else type(holder)
        return module_file(holder_class.__module__)

    members = vars(holder)
    if members.get("__file__"):
        return str(members["__file__"])
    # A module that code has made has no file. Its name or its functions say whose it is.
    parent = str(members.get("__name__")).rpartition(".")[0]
    if parent:
        return module_file(parent)
    for value in list(members.values()):
        if type(value) in FUNCTIONS:
            return module_file(value.__module__)
    return None


def module_file(name: str) -> str | None:
    module = sys.modules.get(name)
    if not issubclass(type(module), MODULE):
        return None
    file = vars(module).get("__file__")
    return file if isinstance(file, str) else None
