"""Failures of kinds that no rule describes, or that need more than the rule's usual undo.

Each builder returns the packages in the failing order, and a probe.
"""

from tests.support.lab import Package, module, opens
from tests.support.specimens import gauge

NATIVE_GLOBAL = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    __attribute__((constructor)) static void promote(void) {
        Dl_info self;
        dladdr((void *)promote, &self);
        dlopen(self.dli_fname, RTLD_NOW | RTLD_GLOBAL);
    }
"""


def weak_function(lab):
    """Both have a weak C function of one name, with another meaning."""

    def package(name, value, mode):
        source = f"""
            __attribute__((weak)) int unit(void) {{ return {value}; }}
            int {name}_unit(void) {{ return unit(); }}
        """
        return lab.native(name, source, mode=mode)

    packages = package("inch", 25, "RTLD_GLOBAL"), package("foot", 305, "RTLD_LOCAL")
    return packages, "import foot\nassert foot.lib.foot_unit() == 305"


def vtable(lab):
    """Two inline classes of one name differ only in what their vtables point to."""

    def package(name, method, value, mode):
        source = f"""
            struct Shape {{ virtual int {method}() {{ return {value}; }} }};
            extern "C" int {name}_size() {{ Shape *volatile s = new Shape; return s->{method}(); }}
        """
        return lab.native(name, source, mode=mode, flags=["-O2"], compiler="c++")

    packages = (
        package("flat", "area", 4, "RTLD_GLOBAL"),
        package("solid", "volume", 8, "RTLD_LOCAL"),
    )
    return packages, "import solid\nassert solid.lib.solid_size() == 8"


def template_pair(lab, *, native=False, padding="long spare = 0;"):
    """One class template with two layouts. Only the second build has the function `read`."""

    def package(name, fields, rest, **options):
        source = f"""
            namespace kit {{
                template <class T> struct Box {{
                    {fields} T value = 0;
                    void write(T given) {{ value = given; }}
                    T read() {{ return value; }}
                }};
            }}
            extern "C" long {name}_echo(long n) {{
                kit::Box<long> b[2]; b->write(n); return {rest};
            }}
        """
        source += NATIVE_GLOBAL.replace("#define _GNU_SOURCE", "") * (native and name == "maker")
        return lab.native(name, source, flags=["-ldl"], compiler="c++", **options)

    mode = "RTLD_LOCAL" if native else "RTLD_GLOBAL"
    packages = package("maker", "", "n", mode=mode), package("taker", padding, "b->read()")
    return packages, "import taker\nassert taker.lib.taker_echo(7) == 7"


def regex_pair(lab, abi=0):
    """Both compile a std::regex. The first is global, and is built for the given string ABI."""

    def package(name, flags, mode):
        source = f"""
            #include <regex>
            extern "C" int {name}_match() {{
                return std::regex_match("aab", std::regex("a{{2}}[b-c]+"));
            }}
        """
        return lab.native(name, source, mode=mode, flags=flags, compiler="c++")

    first = package("early", [f"-D_GLIBCXX_USE_CXX11_ABI={abi}"], "RTLD_GLOBAL")
    return (first, package("late", [], "RTLD_LOCAL")), "import late\nassert late.lib.late_match()"


def plugin(lab, flag="RTLD_NOW"):
    """The affected file is opened by native code, during a later call."""
    high = gauge(lab, "high", 2)
    source = f"""
        #include <dlfcn.h>
        int level_of(const char *path) {{
            return ((int (*)(void))dlsym(dlopen(path, {flag}), "high_level"))();
        }}
    """
    high.files["high/libhost.so"] = lab.compile("libhost.so", source, "-ldl")
    high.files["high/__init__.py"] = opens("libhost.so")
    probe = "import high\nassert high.lib.level_of(f'{high.__path__[0]}/libhigh.so'.encode()) == 2"
    return (gauge(lab, "low", 1, "RTLD_GLOBAL"), high), probe


def lazy(lab):
    """The affected file is loaded first, but binds its function only at the first call."""
    high = gauge(lab, "high", 2)
    source = "#include <dlfcn.h>\nvoid *load(const char *path) { return dlopen(path, RTLD_LAZY); }"
    high.files["high/libhost.so"] = lab.compile("libhost.so", source, "-ldl")
    then = """
        lib.load.restype = ctypes.c_void_p
        late = ctypes.CDLL("", handle=lib.load(f"{__path__[0]}/libhigh.so".encode()))
    """
    high.files["high/__init__.py"] = opens("libhost.so", then=then)
    return (
        high,
        gauge(lab, "low", 1, "RTLD_GLOBAL"),
    ), "import high\nassert high.late.high_level() == 2"


def optional_hook(lab, *, by_name=False):
    """The second package calls a function if anyone in the process has one of that name."""
    first = lab.native("tracer", "int on_result(void) { return -1; }", mode="RTLD_GLOBAL")
    found = 'int (*on_result)(void) = dlsym(RTLD_DEFAULT, "on_result");' if by_name else ""
    source = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        __attribute__((weak)) int on_result(void);
        int result(void) {{ {found} return on_result ? on_result() : 1; }}
    """
    return (
        first,
        lab.native("worker", source, flags=["-ldl"]),
    ), "import worker\nassert worker.lib.result() == 1"


def opened_by_name(lab):
    """Each opens its own libdriver.so by name, from native code."""

    def package(name, number):
        driver = lab.compile("libdriver.so", f"int model(void) {{ return {number}; }}")
        source = """
            #include <dlfcn.h>
            int model_of(void) {
                void *volatile handle = dlopen("libdriver.so", RTLD_NOW);
                return ((int (*)(void))dlsym(handle, "model"))();
            }
        """
        then = f"assert lib.model_of() == {number}"
        built = lab.native(name, source, flags=["-ldl"], then=then)
        built.files[f"{name}.libs/libdriver.so"] = driver
        return built

    return (package("camera", 1), package("scanner", 2)), None


def two_copies(lab):
    """One wheel opens one copy of its library globally, and links against another."""
    source = """
        #include <cstdlib>
        namespace kit {
            struct Log { bool is_open = true; ~Log() { if (!is_open) abort(); is_open = false; } };
            Log log;
            int level() { return 1; }
        }
    """
    grafted = lab.compile("libkit-0badc0de.so.1", source, compiler="c++")
    user = 'namespace kit { int level(); } extern "C" int level() { return kit::level(); }'
    package = lab.native("twin", user, grafted, compiler="c++")
    package.files["twin/libkit.so"] = lab.compile("libkit.so.1", source, compiler="c++")
    package.files["twin/__init__.py"] = opens("libkit.so", "RTLD_GLOBAL") + opens("libtwin.so")
    return (package,), None


def static_and_vendored(lab):
    """One wheel's extension has a static copy of a library that it also gets as a dependency."""
    core = lab.compile("libgauge-00000002.so.1", "int gauge_level(void) { return 2; }")
    user = "int gauge_level(void); int helper_level(void) { return gauge_level(); }"
    helper = lab.compile("libhelper-00000002.so", user, core)
    source = """
        int gauge_level(void) { return 1; }
        int helper_level(void); int level(void) { return helper_level(); }
    """
    return (
        lab.native("mixed", source, helper, core),
    ), "import mixed\nassert mixed.lib.level() == 2"


def one_soname_twice(lab, extra=""):
    """Two parts of one wheel each come with their own build of libcore.so.1."""
    files = {"pair/__init__.py": opens("one/libone.so") + opens("two/libtwo.so")}
    for part, level, more in (("one", 1, ""), ("two", 2, extra)):
        core = lab.compile("libcore.so.1", f"int core_level(void) {{ return {level}; }} {more}")
        source = "int core_level(void); int level(void) { return core_level(); }"
        user = lab.compile(f"lib{part}.so", source, core, "-Wl,-rpath,$ORIGIN")
        files |= {f"pair/{part}/{file.name}": file for file in (core, user)}
    return (Package("pair", files),), "import pair\nassert pair.lib.level() == 2"


def unique_in_one_wheel(lab):
    """Two files of one wheel have builds of one header, and count in different units."""

    def library(name, unit):
        source = f"""
            namespace kit {{ inline long &size() {{ static long value; return value; }} }}
            extern "C" long grow() {{ return kit::size() += {unit}; }}
        """
        return lab.compile(name, source, compiler="c++")

    source = opens("libone.so", then="lib.grow()\n") + opens("libtwo.so")
    files = {"both/libone.so": library("libone.so", 8), "both/libtwo.so": library("libtwo.so", 1)}
    package = Package("both", {"both/__init__.py": source, **files})
    return (package,), "import both\nassert both.lib.grow() == 1"


def constructor(lab, code):
    """A package whose library runs some C code as it is loaded."""
    headers = [
        "fenv",
        "locale",
        "signal",
        "stdlib",
        "sys/prctl",
        "sys/resource",
        "sys/stat",
        "unistd",
    ]
    source = "#define _GNU_SOURCE\n" + "".join(f"#include <{name}.h>\n" for name in headers)
    source += "static void nothing(int number) {}\n"
    source += f"__attribute__((constructor)) static void start(void) {{ {code} }}"
    return lab.native("rude", source, flags=["-lm"])


def hidden_state(lab):
    """A constructor changes something that wheelguard does not read: the name of the process."""
    checker = module("checker", "assert open('/proc/self/comm').read() != 'renamed\\n'")
    return (constructor(lab, 'prctl(PR_SET_NAME, "renamed");'), checker), None
