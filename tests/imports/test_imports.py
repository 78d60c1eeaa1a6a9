"""Reading Python source for what an import opens."""

import posixpath

import pytest

from tests.support.lab import Package
from wheelguard.environment.archive import Archive
from wheelguard.environment.site import Site
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.environment.wheels import wheels_at
from wheelguard.imports.modules import Modules
from wheelguard.imports.predictor import ImportPredictor
from wheelguard.imports.statements import ImportStatement, module_level_imports

HEAD = "import ctypes, os, sys, platform\nHERE = os.path.dirname(__file__)\n"
LOAD = "ctypes.CDLL(HERE + '/libcore.so', ctypes.RTLD_GLOBAL)"
NATIVE_FILES = ["libcore.so", "lib/libdep.so.1", "ext.cpython-311-x.so", "ext.cpython-312-x.so"]


def stem_of(path):
    if path is None:
        return None
    return posixpath.basename(path).partition(".")[0]


@pytest.fixture
def opens(lab):
    """Predict the import of a package, as pairs of a file's stem and whether it is global."""

    def run(source, **other_modules):
        files = {"pkg/__init__.py": HEAD + source}
        for name, text in other_modules.items():
            files[f"pkg/{name}.py"] = HEAD + text
        for name in NATIVE_FILES:
            files[f"pkg/{name}"] = b""
        [wheel] = wheels_at(str(lab.wheel(Package("pkg", files))))
        site = WheelSite([Archive(wheel)], Site([]))
        calls = ImportPredictor(Modules(site)).opens("pkg", ["pkg"])
        return [(stem_of(call.file), call.is_global) for call in calls]

    return run


@pytest.mark.parametrize(
    "source",
    [
        LOAD,
        "ctypes.CDLL(os.path.join(HERE, 'libcore.so'), mode=os.RTLD_NOW | os.RTLD_GLOBAL)",
        "from ctypes import CDLL as Open, RTLD_GLOBAL as G\nOpen(f'{HERE}/libcore.so', G)",
        "ctypes.CDLL(HERE + '/libcore.so', 0x100)",
        "mode = getattr(ctypes, 'RTLD_GLOBAL', 0)\nctypes.CDLL('libcore.so', mode)",
        "def find(name='core'):\n return ['lib%s.so' % name]\nctypes.CDLL(find()[0], 256)",
        "def load(name, mode=0):\n return ctypes.CDLL(name + '.so', mode)\nload('libcore', 256)",
        f"if sys.platform.startswith('linux'):\n {LOAD}\nelse:\n ctypes.CDLL('libdep.so.1')",
        f"try:\n {LOAD}\nexcept OSError:\n ctypes.CDLL('libdep.so.1')",
        "mode = os.RTLD_GLOBAL\nmode |= os.RTLD_NOW\nctypes.CDLL('libcore.so', mode)",
        "ctypes.CDLL('libcore.so', os.RTLD_GLOBAL + os.RTLD_NOW)",
        "options = {'mode': os.RTLD_GLOBAL}\nctypes.CDLL('libcore.so', **options)",
        "def load(*tries, mode=256):\n ctypes.CDLL('libcore.so', mode)\nload(1)",
        f"class Native:\n lib = {LOAD}",
        f"if os.path.exists(HERE):\n {LOAD}",
        "import cffi\nffi = cffi.FFI()\nffi.dlopen(HERE + '/libcore.so', ffi.RTLD_GLOBAL)",
        "for name in os.listdir(HERE):\n if 'libcore.' in name:\n  ctypes.CDLL(name, 256)",
        f"class Loader:\n def __init__(self):\n  {LOAD}\nLOADER = Loader()",
    ],
)
def test_global_loads(opens, source):
    assert opens(source) == [("libcore", True)]


@pytest.mark.parametrize(
    "source",
    [
        f"# {LOAD}\ntext = {LOAD!r}",
        f"def later():\n {LOAD}",
        f"if platform.system().lower().endswith('bsd'):\n {LOAD}",
        f"if os.name == 'nt' or os.environ.get('USE_GLOBAL'):\n {LOAD}",
        f"if __name__ == '__main__':\n {LOAD}",
        f"def load():\n if sys.platform != 'win32':\n  return\n {LOAD}\nload()",
        "ctypes.CDLL(None, ctypes.RTLD_GLOBAL)",
        f"def broken(:\n{LOAD}",
    ],
)
def test_lines_that_open_nothing(opens, source):
    assert opens(source) == []


def test_local_loads_patterns_and_unknown_files(opens):
    assert opens("ctypes.cdll.LoadLibrary(HERE + '/libcore.so')") == [("libcore", False)]
    loop = "import glob\nfor f in glob.glob(HERE + '/lib/*.so*'):\n ctypes.CDLL(f, 256)"
    assert opens(loop) == [("libdep", True)]
    assert opens("ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)") == [(None, True)]
    assert opens("ctypes.CDLL('libGL.so.1', ctypes.RTLD_GLOBAL)") == [("libGL", True)]


def test_calls_and_constants_of_other_modules(opens):
    helper = f"WANTED = False\ndef load():\n {LOAD}"

    assert opens("from .helper import load\nload()", helper=helper) == [("libcore", True)]
    assert opens("from . import helper\nif helper.WANTED:\n helper.load()", helper=helper) == []


def test_flags_last_until_they_are_put_back(opens):
    on = "old = sys.getdlopenflags()\nsys.setdlopenflags(old | os.RTLD_GLOBAL)\n"
    off = "sys.setdlopenflags(old)\n"
    load = "from . import ext\n"
    guard = "def guard():\n " + (on + "yield\n" + off).replace("\n", "\n ")

    assert opens(on + load + off) == [("ext", True)]
    assert opens(on + off + load) == [("ext", False)]
    assert opens(on + "from . import inner\n" + off, inner=load) == [("ext", True)]
    assert opens(f"{guard}\nwith guard():\n {load}") == [("ext", True)]


def test_a_chain_of_imports_deeper_than_pythons_own_limit(opens):
    chain = {f"m{number}": f"from . import m{number + 1}" for number in range(1200)}

    assert opens("from . import m0", **chain, m1200="import pkg.ext, pkg.m0") == [("ext", False)]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_import_statements(newline):
    source = '''\ufeffimport a, b.c as d  # import no
"""
import no
"""
from . import (e,  # no
    f as no)
from ..g.h import *
x = "import no"; import i
try:
    import j
except ImportError: import k
def function(
    argument,
):
    if argument:
        import no
if TYPE_CHECKING:
    import no
else:
    import l
if sys.platform == "win32":
    import no
from m import n, \\
    o
important = imports = 1
'''

    assert list(module_level_imports(source.replace("\n", newline).encode())) == [
        ImportStatement("a"),
        ImportStatement("b.c"),
        ImportStatement("", ("e", "f"), level=1),
        ImportStatement("g.h", ("*",), level=2),
        ImportStatement("i"),
        ImportStatement("j", is_optional=True),
        ImportStatement("k", is_conditional=True),
        ImportStatement("l", is_conditional=True),
        ImportStatement("m", ("n", "o")),
    ]
