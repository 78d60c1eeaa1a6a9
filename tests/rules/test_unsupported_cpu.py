"""An illegal instruction names its file and its feature, and a trap does not."""

import platform
import shutil
import subprocess

import pytest

from tests.support.lab import module, site_packages
from wheelguard.rules.cpu import features

slow = pytest.mark.slow
# Only AMD's processors of 2011 to 2016 have FMA4.
lacks_fma4 = pytest.mark.skipif(
    platform.machine() != "x86_64" or "fma4" in features.host_flags(),
    reason="needs an x86_64 without FMA4",
)
FMA4 = '__asm__("vfmaddps %xmm0, %xmm1, %xmm2, %xmm3");'
AT_IMPORT = "__attribute__((constructor)) void start(void) { BODY }"
IN_A_CALL = "void work(void) { BODY }"
IN_A_THREAD = """
#include <pthread.h>
static void *body(void *unused) { BODY return 0; }
void work(void) { pthread_t thread; pthread_create(&thread, 0, body, 0); pthread_join(thread, 0); }
"""


def fast(lab, source, body=FMA4, **options):
    return lab.native("fast", source.replace("BODY", body), **options)


def run(lab, reported, code, *packages):
    python = lab.environment(*packages) / "bin/python"
    return reported("run", after=["--", python, "-c", code])


def assert_names_fma4(result):
    [error] = result.findings("error")
    assert (result.status, error["rule"]) == (1, "unsupported-cpu")
    assert error["distributions"] == ["fast"]
    assert "fast/libfast.so ran the instruction vfmaddps, which needs FMA4" in error["message"]
    assert "/proc/cpuinfo lacks fma4" in error["message"]
    assert {fix["kind"] for fix in error["fixes"]} == {"environment", "pin", "rebuild"}


@lacks_fma4
def test_an_import_names_the_vendored_file_once(lab, check):
    vendored = lab.compile("libsimd-0123abcd.so", AT_IMPORT.replace("BODY", FMA4))
    result = check(lab.native("fast", "", vendored), module("app", "import fast"))
    [error] = result.findings("error")
    assert error["rule"] == "unsupported-cpu"
    assert "fast.libs/libsimd-0123abcd.so ran the instruction vfmaddps" in error["message"]


@lacks_fma4
@pytest.mark.parametrize("source", [IN_A_THREAD, pytest.param(IN_A_CALL, marks=slow)])
def test_a_probe(lab, check, source):
    assert_names_fma4(check(fast(lab, source), probe="import fast; fast.lib.work()"))


@lacks_fma4
@pytest.mark.parametrize("source", [IN_A_CALL, pytest.param(AT_IMPORT, marks=slow)])
def test_a_command(lab, reported, source):
    assert_names_fma4(run(lab, reported, "import fast; fast.lib.work()", fast(lab, source)))


@lacks_fma4
@slow
def test_a_commands_other_thread_gets_a_hint(lab, reported):
    result = run(lab, reported, "import fast; fast.lib.work()", fast(lab, IN_A_THREAD))
    [error] = result.findings("error")
    assert "check --probe also in other threads" in error["message"]


@lacks_fma4
@slow
def test_a_file_that_is_linked_from_a_cache(lab, reported):
    package = fast(lab, AT_IMPORT)
    environment = lab.environment(package)
    installed = site_packages(environment) / "fast/libfast.so"
    installed.unlink()
    installed.symlink_to(package.files["fast/libfast.so"])
    assert_names_fma4(reported("check", "fast", "--python", environment))


@lacks_fma4
@slow
def test_a_worker_of_a_command(lab, reported):
    code = (
        "import fast, concurrent.futures as futures, multiprocessing\n"
        "def task(): fast.lib.work()\n"
        "fork = multiprocessing.get_context('fork')\n"
        "futures.ProcessPoolExecutor(1, fork).submit(task).result()"
    )
    assert_names_fma4(run(lab, reported, code, fast(lab, IN_A_CALL)))


@pytest.mark.parametrize(
    "body", ["__builtin_trap();", pytest.param("int raise(int); raise(4);", marks=slow)]
)
def test_a_deliberate_end_is_another_matter(lab, check, body):
    assert check(fast(lab, AT_IMPORT, body)).errors == ["unexplained-failure"]


@lacks_fma4
@slow
def test_a_file_of_no_package_is_another_matter(lab, check):
    outside = lab.compile("libsystem.so", AT_IMPORT.replace("BODY", FMA4))
    package = module("app", f"import ctypes; ctypes.CDLL({str(outside)!r})")
    assert check(package).errors == ["unexplained-failure"]


@lacks_fma4
@slow
def test_a_feature_that_the_host_has_is_not_blamed(lab, check, monkeypatch):
    monkeypatch.setattr(features, "host_flags", lambda: frozenset(["fma4"]))
    assert check(fast(lab, AT_IMPORT)).errors == ["unexplained-failure"]


@pytest.mark.skipif(
    platform.machine() != "x86_64" or platform.libc_ver()[1] < "2.33",
    reason="needs the levels of x86-64, which glibc checks from 2.33",
)
def test_a_file_that_the_loader_refuses(lab, check):
    package = fast(lab, IN_A_CALL, "", flags=["-Wl,-z,x86-64-v4"])
    # No processor has level 5, which is the next bit of the mark.
    mark = bytes.fromhex("028000c0 04000000")
    data = package.files["fast/libfast.so"].read_bytes()
    package.files["fast/libfast.so"] = data.replace(mark + b"\x08", mark + b"\x10")

    [error] = check(package).findings("error")
    assert error["rule"] == "unsupported-cpu"
    assert "needs x86-64-v5" in error["message"]
    assert "fast/libfast.so is marked" in error["message"]


X86 = {
    "vaddps %ymm0, %ymm1, %ymm2": ["AVX"],
    "vpaddd %ymm0, %ymm1, %ymm2": ["AVX2"],
    "vfmadd231ps %xmm0, %xmm1, %xmm2": ["FMA"],
    "shlx %eax, %ebx, %ecx": ["BMI2"],
    "vpaddb %ymm16, %ymm1, %ymm2": ["AVX-512BW", "AVX-512VL"],
    "crc32 %eax, %ebx": ["SSE4.2"],
    "popcnt %eax, %ebx": ["POPCNT"],
    "addps %xmm0, %xmm1": None,
    "ud2": None,
    "ud1 %eax, %eax": None,
    ".byte 0x06": None,
}
ARM = {
    "ldaddal w0, w1, [x2]": ["LSE atomics"],
    "swp x0, x1, [x2]": ["LSE atomics"],
    "casal x0, x1, [x2]": ["LSE atomics"],
    "casp x0, x1, x2, x3, [x4]": ["LSE atomics"],
    "ldapr x0, [x1]": ["RCpc"],
    "sdot v0.4s, v1.16b, v2.16b": ["dot product"],
    "udot v0.2s, v1.8b, v2.4b[3]": ["dot product"],
    "smmla v0.4s, v1.16b, v2.16b": ["int8 matrix multiplication"],
    "usdot v0.4s, v1.16b, v2.16b": ["int8 matrix multiplication"],
    "bfdot v0.4s, v1.8h, v2.8h": ["BFloat16"],
    "bfmmla v0.4s, v1.8h, v2.8h": ["BFloat16"],
    "sqrdmlah v0.4s, v1.4s, v2.4s": ["RDM"],
    "fmla v0.8h, v1.8h, v2.8h": ["half-precision arithmetic"],
    "fadd h0, h1, h2": ["half-precision arithmetic"],
    "crc32cx w0, w1, x2": ["CRC32"],
    "aese v0.16b, v1.16b": ["AES"],
    "pmull v0.1q, v1.1d, v2.1d": ["PMULL"],
    "eor3 v0.16b, v1.16b, v2.16b, v3.16b": ["SHA-3"],
    "ptrue p0.b": ["SVE"],
    "cntb x0": ["SVE"],
    "fjcvtzs w0, d1": [],
    "udf #57005": None,
    "hlt #0": None,
    "autiasp": None,
}


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_features_of_assembled_instructions(lab, machine):
    if machine == "x86_64" and platform.machine() != machine:
        pytest.skip("the decoder is installed only on x86_64")
    expected = X86 if machine == "x86_64" else ARM
    options = [] if machine == "x86_64" else ["-march=armv8.6-a+sve+fp16+aes+sha3"]
    source = "".join(f'.ascii "CUT!"\n{line}\n' for line in expected)
    file = lab.file("code.s", source)
    command = ["clang", "-target", f"{machine}-linux", *options, "-c", file, "-o", "code.o"]
    subprocess.run(command, check=True)

    with open("code.o", "rb") as assembled:
        _header, *pieces = assembled.read().split(b"CUT!")
    found = {}
    for line, code in zip(expected, pieces, strict=True):
        decoded = features.decode(code, machine)
        found[line] = decoded and [feature.name for feature in decoded.features]
    assert found == expected
