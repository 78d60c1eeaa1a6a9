"""What is captured or merged decides the severity under `scan`, the order and the victim."""

import subprocess

import pytest

from tests.support.lab import needs_cxx

pytestmark = needs_cxx

ONCE = """
    #include <mutex>
    extern "C" int once() {
        std::once_flag flag; int n = 0; std::call_once(flag, [&] { n = 1; }); return n;
    }
"""
#: Old compilers for manylinux linked these pieces of the runtime into the wheel.
ONCE_PIECES = """
    namespace std { __thread void *__once_callable; __thread void (*__once_call)(); }
"""
COUNTING = """
    namespace std { namespace __exception_ptr {
        struct exception_ptr { void *object; void _M_addref(); void _M_release(); };
        void exception_ptr::_M_addref() {} void exception_ptr::_M_release() {}
    } }
"""
EXCEPTIONS = """
    #include <exception>
    extern "C" int copy() { auto one = std::current_exception(), two = one; return !two; }
"""
REGEX = """
    #include <regex>
    extern "C" int match() { return std::regex_match("aab", std::regex("a+[b-c]")); }
"""
STREAM = '#include <iostream>\nextern "C" void greet() { std::cout << "hello"; }'


def cxx(lab, name, source, *flags, then=""):
    return lab.native(name, source, flags=flags, then=then, compiler="c++")


def binding_findings(result):
    return result.findings(rule="system-library-capture") + result.findings(rule="unique-symbol")


@pytest.fixture
def static_runtime():
    found = subprocess.run(["c++", "-print-file-name=libstdc++.a"], capture_output=True, check=True)
    if b"/" not in found.stdout:
        pytest.skip("needs a static libstdc++")
    return "-static-libstdc++"


def test_a_captured_variable_that_another_package_uses_is_an_error(lab, scan, check):
    packages = cxx(lab, "pieces", ONCE_PIECES), cxx(lab, "caller", ONCE, then="assert lib.once()")
    [predicted] = binding_findings(scan(*packages))
    assert (predicted["severity"], predicted["orders"]) == ("error", [["pieces", "caller"]])

    [proven] = check(*packages).findings("error")
    assert (proven["id"], proven["evidence"]) == (predicted["id"], "proven")
    assert proven["fixes"][0]["text"].startswith("import caller before pieces")
    assert proven["fixes"][0]["status"] == "verified"


def test_only_the_package_that_fails_is_a_victim(lab, check):
    idle = cxx(lab, "idle", ONCE)
    caller = cxx(lab, "caller", ONCE, then="assert lib.once()")
    result = check(cxx(lab, "pieces", ONCE_PIECES), idle, caller, options=["--orders=given"])
    [finding] = result.findings("error")
    assert finding["distributions"] == ["pieces", "caller"]
    # The first line has the order of the imports, and the last has the command with all targets.
    explanation = finding["message"].splitlines()[1:-1]
    assert explanation
    assert not any("idle" in line for line in explanation)


@pytest.mark.parametrize(
    ("pieces", "other"), [(COUNTING, EXCEPTIONS), (ONCE_PIECES, EXCEPTIONS)], ids=["code", "unused"]
)
def test_a_capture_that_puts_no_package_at_risk_is_a_note(lab, scan, pieces, other):
    result = scan(cxx(lab, "pieces", pieces), cxx(lab, "other", other))
    assert [finding["severity"] for finding in binding_findings(result)] == ["note"]


@pytest.mark.slow
def test_a_system_runtime_that_gets_a_wheels_locale_ids(lab, scan, check, static_runtime):
    packages = cxx(lab, "carrier", STREAM, static_runtime), cxx(lab, "matcher", REGEX)
    [predicted] = binding_findings(scan(*packages))
    assert (predicted["severity"], predicted["orders"]) == ("error", [["carrier", "matcher"]])
    assert predicted["fixes"][0]["text"].startswith("import matcher before carrier")
    assert predicted["message"].startswith("the system's libstdc++")

    result = check(*packages, probe="import matcher\nassert matcher.lib.match()")
    [proven] = result.findings("error")
    assert (proven["id"], proven["evidence"]) == (predicted["id"], "proven")
    assert ["carrier", "matcher"] in proven["orders"]
    assert "matcher's libstdc++" not in proven["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "severity"), [(REGEX, "error"), (STREAM, "warning")], ids=["regex", "none"]
)
def test_a_wheels_runtime_that_gets_the_systems_locale_ids(
    lab, scan, static_runtime, source, severity
):
    result = scan(cxx(lab, "plain", EXCEPTIONS), cxx(lab, "carrier", source, static_runtime))
    [finding] = binding_findings(result)
    assert (finding["severity"], finding["orders"]) == (severity, [["plain", "carrier"]])
