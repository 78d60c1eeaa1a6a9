"""Packages that really collide, and look-alikes that do not."""

from tests.support.lab import EXTENSION, Package
from tests.support.manual import ROOT

TALLY = ROOT / "matrix" / "tally"
LIBRARY = (TALLY / "tally.c").read_text()
USER = (TALLY / "user.c").read_text()
SELF_TEST = 'assert lib.add(2, 3) == 5, "wrong sum"'


def tally(lab, name, release, mode="RTLD_LOCAL", *, static=False, then="", flags=()):
    """A package with its own copy of one release of libtally."""
    define = f"-DRELEASE={release}"
    file = "libtally.a" if static else f"libtally-{name.encode().hex():0<8.8}.so.{release}"
    library = lab.compile(file, LIBRARY, define)
    source = USER.replace("long add(", f"long {name}_add(")
    then = f"add = lib.add = lib.{name}_add\n{then}"
    return lab.native(name, source, library, mode=mode, then=then, flags=[define, *flags])


def split_pair(lab, **options):
    """`new` computes a wrong sum in its import when `old` came first."""
    return tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2, then=SELF_TEST, **options)


def gauge(lab, name, level, mode="RTLD_LOCAL", then=""):
    """A package whose vendored libgauge has one function, the same in every release."""
    source = f"int gauge_level(void) {{ return {level}; }}"
    library = lab.compile(f"libgauge-{level:08x}.so.1", source)
    user = f"int gauge_level(void); int {name}_level(void) {{ return gauge_level(); }}"
    return lab.native(name, user, library, mode=mode, then=f"level = lib.{name}_level\n{then}")


def soname_pair(lab, second_name="libtally.so.1"):
    """Both ship libtally.so.1, and `new` needs a function that the one of `old` lacks."""

    def package(name, release, file):
        define = f"-DRELEASE={release}"
        return lab.native(name, USER, lab.compile(file, LIBRARY, define), flags=[define])

    return package("old", 1, "libtally.so.1"), package("new", 2, second_name)


def hashed_pair(lab, *, shared_name=True):
    """Both ship one helper library under one hashed name, each on top of its own core."""

    def package(name, number):
        core = lab.compile(
            f"libcore-{number:08x}.so", "int handles; int core_open(void) { return ++handles; }"
        )
        helper = lab.compile(
            f"libhelper-{0 if shared_name else number:08x}.so",
            "extern int handles; int helper_count(void) { return handles; }",
            core,
        )
        source = """
            int core_open(void), helper_count(void);
            int works(void) { int opened = core_open(); return opened == helper_count(); }
        """
        return lab.native(
            name, source, helper, core, then=f"assert all(lib.works() for _ in range({number}))"
        )

    return package("one", 1), package("two", 2)


def unique_pair(lab, *flags):
    """Each has a build of a header-only library, whose one variable they read differently."""

    def package(name, unit):
        source = f"""
            namespace kit {{ inline long &size() {{ static long value; return value; }} }}
            extern "C" long {name}_grow() {{ return kit::size() += {unit}; }}
        """
        then = f"assert lib.{name}_grow() == {unit}"
        return lab.native(name, source, then=then, flags=flags, compiler="c++")

    return package("octets", 8), package("words", 1)


def capture_pair(lab, *flags):
    """`hoarder` has an old static libtally and also loads the system's, which `plain` uses."""
    system = lab.compile(
        "libtally.so.2",
        LIBRARY + "long tally_sum(long a) { struct tally *t = tally_new(); tally_add(t, 9);"
        "tally_reset(t); tally_add(t, a); return tally_total(t); }",
        "-DRELEASE=2",
    )
    host = [system, f"-Wl,-rpath,{system.parent}"]
    static = lab.compile("libtally.a", LIBRARY, "-DRELEASE=1")
    hoarder = lab.native("hoarder", USER, static, flags=["-DRELEASE=1", *host, *flags])
    source = "long tally_sum(long); long five(void) { return tally_sum(5); }"
    return hoarder, lab.native("plain", source, then="assert lib.five() == 5", flags=host)


def extension(lab, name, source="", on_import="", *flags, then=""):
    """A package with a real extension module. ``on_import`` is C that may fail its import."""
    code = EXTENSION.replace("NAME", "core").replace("{ return", f"{{ {on_import} return")
    declared = "extern void *PyExc_ImportError, *PyCapsule_New(), PyErr_SetString();\n"
    declared += "void *uses_capsules = PyCapsule_New;\n"
    core = lab.compile("core.so", declared + source + code, "-std=gnu11", *flags)
    return Package(
        name, {f"{name}/__init__.py": f"from . import core\n{then}", f"{name}/core.so": core}
    )


def refuse(message):
    return f"PyErr_SetString(PyExc_ImportError, {message}); return 0;"


def with_libraries(lab, name="kit", *, zlib=None, openssl=None, padding=0):
    """A package that vendors some versions of zlib and OpenSSL. Its OpenSSL needs its zlib."""
    linked = []
    if zlib:
        source = f'char about[] = " inflate {zlib} Copyright 1995-2017 Mark Adler ";'
        source += f"char padding[{padding + 1}] = {{1}};"
        source += "".join(f"void {each}(void) {{}}" for each in ("inflate", "deflate"))
        linked.append(lab.compile(f"libz-0123abcd.so.{zlib}", f"const {source}"))
    if openssl:
        source = f'const char banner[] = "OpenSSL {openssl}  11 Sep 2023";'
        source += "void CRYPTO_new_ex_data(void) {}"
        linked.append(lab.compile("libcrypto-0123abcd.so.1", source, *linked))
        source = "void SSL_get_ex_data_X509_STORE_CTX_idx(void) {}"
        linked.append(lab.compile("libssl-0123abcd.so.1", source, linked[-1]))
    return lab.native(name, "", *linked)
