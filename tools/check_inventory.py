"""Compare the inventory of real wheels with what the packages' own version functions say.

    python tools/check_inventory.py [--folder DIR] [NAME ...]

It installs and imports each package, so it needs an index and Python 3.11 on x86-64. It exits 1 if
a library is missed or a version is wrong; an unknown version is counted, but is no failure.
"""

# ruff: noqa: E501

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from uv import find_uv_bin

from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.describe import describe

PILLOW = {
    "libjpeg-turbo": "m.version('libjpeg_turbo')",
    "libtiff": "m.version('libtiff')",
    "openjpeg": "m.version('jpg_2000')",
    "libwebp": "m.version('webp')",
    "freetype": "m.version('freetype2')",
    "lcms2": "m.version('littlecms2')",
    "harfbuzz": "m.version('harfbuzz')",
}
LXML = {"libxml2": "m.LIBXML_VERSION", "libxslt": "m.LIBXSLT_VERSION"}
OPENSSL = {"openssl": "m.backend.openssl_version_text()"}
OPENBLAS = {"openblas": "__import__('threadpoolctl').threadpool_info()[-1]['version']"}
OPENCV = {
    name: f"m.getBuildInformation().partition(' {label}:')[2].partition('(ver ')[2].split(' - ')[0]"
    for name, label in (("libjpeg-turbo", "JPEG"), ("libpng", "PNG"), ("openjpeg", "JPEG 2000"))
}
CODECS = {
    library: f"m.{codec}_version().removeprefix('{prefix}')"
    for library, codec, prefix in (
        ("bzip2", "bz2", "bz2"),
        ("brotli", "brotli", ""),
        ("c-blosc", "blosc", ""),
        ("c-blosc2", "blosc2", "c-blosc2"),
        ("giflib", "gif", ""),
        ("lcms2", "cms", "lcms2"),
        ("libaec", "aec", ""),
        ("libavif", "avif", ""),
        ("libdeflate", "deflate", ""),
        ("libjxl", "jpegxl", ""),
        ("libpng", "png", ""),
        ("libspng", "spng", ""),
        ("libtiff", "tiff", ""),
        ("libwebp", "webp", ""),
        ("lz4", "lz4", "lz4"),
        ("openjpeg", "jpeg2k", ""),
        ("xz", "lzma", ""),
        ("zlib-ng", "zlibng", ""),
    )
}
SDL = {
    "sdl": "m.get_sdl_version()",
    "freetype": "__import__('pygame.freetype').freetype.get_version()",
}
NETCDF = {"netcdf": "m.getlibversion()", "hdf5": "m.__hdf5libversion__"}
CODECS |= {
    "charls": "m.jpegls_version()",
    "openjph": "m.htj2k_version()",
    "libultrahdr": "m.ultrahdr_version()",
    "zfp": "m.zfp_version()",
}
AV = {
    "ffmpeg": "m.ffmpeg_version_info",
    "alsa-lib": "text(c('libasound').snd_asoundlib_version)",
    "libunistring": "tuple(number('libunistring', '_libunistring_version').to_bytes(3, 'big'))",
}
PYCURL = {
    "curl": "m.version_info()[1]",
    "openssl": "m.version_info()[5]",
    "libidn2": "text(c('libidn2').idn2_check_version, None)",
    "nghttp2": "m.version.partition('nghttp2/')[2]",
    "libpsl": "m.version.partition('libpsl/')[2]",
    "krb5": "m.version.partition('mit-krb5/')[2]",
    "ngtcp2": "m.version.partition('ngtcp2/')[2]",
    "nghttp3": "m.version.partition('nghttp3/')[2]",
}
PSYCOPG = {
    "cyrus-sasl": "sasl()",
    "keyutils": "ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(c('libkeyutils'), 'keyutils_version_string'))).decode()",
}

#: Functions that report a header of a library that the wheel does not hold are left out.
#: A requirement; the module to import as ``m``; an expression for each library's version.
PACKAGES: list[tuple[str, str, dict[str, str]]] = [
    ("apsw==3.55.0.0", "apsw", {"sqlite": "m.sqlite_lib_version()"}),
    ("apsw==3.43.2.0", "apsw", {"sqlite": "m.sqlite_lib_version()"}),
    ("av==18.1.1", "av", AV),
    ("av==14.0.1", "av", {"ffmpeg": "m.ffmpeg_version_info"}),
    ("blosc==1.11.2", "blosc", {"c-blosc": "m.blosclib_version", "lz4": "m.clib_info('lz4')[1]", "zstd": "m.clib_info('zstd')[1]"}),
    ("brotli==1.2.1", "brotli", {"brotli": "m.__version__"}),
    ("brotli==1.0.9", "brotli", {"brotli": "m.__version__"}),
    ("confluent-kafka==2.16.2", "confluent_kafka", {"librdkafka": "m.libversion()[0]"}),
    ("confluent-kafka==2.3.0", "confluent_kafka", {"librdkafka": "m.libversion()[0]"}),
    ("cryptography==51.0.1", "cryptography.hazmat.backends.openssl", OPENSSL),
    ("cryptography==41.0.7", "cryptography.hazmat.backends.openssl", OPENSSL),
    ("fiona==1.10.1", "fiona", {"gdal": "m.get_gdal_release_name()"}),
    ("freetype-py==2.4.0", "freetype", {"freetype": "m.version()"}),
    ("h5py==3.16.0", "h5py", {"hdf5": "m.h5.get_libversion()"}),
    ("h5py==3.11.0", "h5py", {"hdf5": "m.h5.get_libversion()"}),
    ("imagecodecs==2026.3.6", "imagecodecs", CODECS),
    ("isal==1.6.1", "isal", {"isa-l": "m.ISAL_VERSION"}),
    ("llvmlite==0.50.0", "llvmlite.binding", {"llvm": "m.llvm_version_info"}),
    ("llvmlite==0.42.0", "llvmlite.binding", {"llvm": "m.llvm_version_info"}),
    ("lxml==5.2.2", "lxml.etree", LXML),
    ("lxml==4.9.3", "lxml.etree", LXML),
    ("lz4==4.4.5", "lz4", {"lz4": "m.library_version_string()"}),
    ("matplotlib==3.11.2", "matplotlib.ft2font", {"freetype": "m.__freetype_version__"}),
    ("matplotlib==3.9.2", "matplotlib.ft2font", {"freetype": "m.__freetype_version__"}),
    ("netcdf4==1.7.6", "netCDF4", NETCDF),
    ("netcdf4==1.7.2", "netCDF4", NETCDF),
    ("numpy==2.4.6", "numpy", OPENBLAS),
    ("numpy==1.25.2", "numpy", OPENBLAS),
    ("opencv-python-headless==4.10.0.84", "cv2", OPENCV),
    ("pikepdf==10.18.4", "pikepdf", {"qpdf": "m.__libqpdf_version__"}),
    ("pillow==9.5.0", "PIL.features", PILLOW),
    ("pillow==11.2.1", "PIL.features", PILLOW),
    ("pillow==13.0.0", "PIL.features", {**PILLOW, "libavif": "m.version('avif')"}),
    ("pillow-heif==1.9.0", "pillow_heif", {"libheif": "m.libheif_version()", "x265": "m.libheif_info()['HEIF'].partition('(')[2]"}),
    ("psycopg2-binary==2.9.13", "psycopg2", {**PSYCOPG, "pcre": "text(c('libpcre').pcre_version)"}),
    ("psycopg2-binary==2.9.9", "psycopg2.extensions", {**PSYCOPG, "libpq": "divmod(m.libpq_version(), 10000)"}),
    ("pycares==4.4.0", "pycares", {"c-ares": "m.ARES_VERSION"}),
    ("pycurl==7.49.1", "pycurl", PYCURL),
    ("pygame==2.6.1", "pygame", SDL),
    ("pygame-ce==2.5.2", "pygame", SDL),
    ("pygit2==1.15.1", "pygit2", {"libgit2": "m.LIBGIT2_VERSION"}),
    ("pymupdf==1.24.14", "pymupdf", {"mupdf": "m.mupdf_version"}),
    ("pyogrio==0.13.0", "pyogrio", {"gdal": "m.__gdal_version__", "geos": "m.__gdal_geos_version__"}),
    ("pyogrio==0.9.0", "pyogrio", {"gdal": "m.__gdal_version__", "geos": "m.__gdal_geos_version__"}),
    ("pyproj==3.6.1", "pyproj", {"proj": "m.proj_version_str"}),
    ("pysqlite3-binary==0.5.2", "pysqlite3", {"sqlite": "m.sqlite_version"}),
    ("pyyaml==6.0.1", "yaml._yaml", {"libyaml": "m.get_version_string()"}),
    ("pyzmq==27.3.0", "zmq", {"libzmq": "m.zmq_version()"}),
    ("pyzmq==25.1.2", "zmq", {"libzmq": "m.zmq_version()"}),
    ("pyzstd==0.16.2", "pyzstd", {"zstd": "m.zstd_version"}),
    ("rasterio==1.4.4", "rasterio", {"gdal": "m.__gdal_version__", "proj": "m.__proj_version__"}),
    ("rdkit==2024.3.5", "rdkit.rdBase", {"boost": "m.boostVersion.replace('_', '.')"}),
    ("rawpy==0.24.0", "rawpy", {"libraw": "m.libraw_version"}),
    ("shapely==2.0.4", "shapely", {"geos": "m.geos_version"}),
    ("soundfile==0.12.1", "soundfile", {"libsndfile": "m.__libsndfile_version__"}),
    ("tables==3.11.1", "tables", {"hdf5": "m.hdf5_version", "c-blosc": "m.which_lib_version('blosc')[1]"}),
    ("uharfbuzz==0.41.0", "uharfbuzz", {"harfbuzz": "m.version_string()"}),
    ("uvloop==0.19.0", "uvloop.loop", {"libuv": "tuple(m.libuv_get_version().to_bytes(3, 'big'))"}),
    ("zlib-ng==0.4.3", "zlib_ng.zlib_ng", {"zlib-ng": "m.ZLIBNG_RUNTIME_VERSION"}),
    ("zstandard==0.26.0", "zstandard", {"zstd": "m.ZSTD_VERSION"}),
    ("zstandard==0.21.0", "zstandard", {"zstd": "m.ZSTD_VERSION"}),
    ("zstd==1.5.5.1", "zstd", {"zstd": "m.ZSTD_version()"}),
]  # fmt: skip

ASK = """
import ctypes, glob, importlib, json, os, sys

def c(name):
    [path] = glob.glob(f"{os.environ['PYTHONPATH']}/*.libs/{name}-*")
    return ctypes.CDLL(path)

def text(function, *arguments):
    function.restype = ctypes.c_char_p
    return function(*arguments).decode()

def number(name, variable):
    return ctypes.c_int.in_dll(c(name), variable).value

def sasl():
    version = ctypes.c_int()
    c("libsasl2").sasl_version(None, ctypes.byref(version))
    return version.value >> 24, version.value >> 16 & 255, version.value & 65535

m = importlib.import_module(sys.argv[1])
print(json.dumps({name: eval(source) for name, source in json.loads(sys.argv[2]).items()}))
"""


def install(requirement: str, folder: Path) -> None:
    """Install a package with its dependencies, and the tool that asks OpenBLAS."""
    command = [find_uv_bin(), "pip", "install", "-q", "--python", sys.executable]
    command += ["--only-binary", ":all:", "--target", str(folder)]
    subprocess.run([*command, requirement, "threadpoolctl"], check=True, timeout=600)


def own_versions(folder: Path, module: str, questions: dict[str, str]) -> dict[str, str]:
    """Return the version number that the package reports for each library."""
    answer = subprocess.run(
        [sys.executable, "-S", "-c", ASK, module, json.dumps(questions)],
        env={**os.environ, "PYTHONPATH": str(folder)},
        stdout=subprocess.PIPE,
        check=True,
        timeout=120,
    )
    versions = {}
    for name, value in json.loads(answer.stdout.splitlines()[-1]).items():
        text = ".".join(map(str, value)) if isinstance(value, list) else str(value)
        number = re.search(r"\d+(\.\d+)+[a-z]?\b", text)
        versions[name] = number[0] if number else text
    return versions


def inventory(folder: Path, requirement: str) -> dict[str, set[str | None]]:
    """Return the versions that a report gives for each library that the package bundles."""
    variables = {**os.environ, "PYTHONPATH": str(folder)}
    site = installed(find_interpreter(sys.executable, variables=variables))
    dist = site.distributions[requirement.partition("==")[0]]
    found: dict[str, set[str | None]] = {}
    for library in describe(dist, Catalog(site), target=True).libraries:
        if library.linkage != "system":
            found.setdefault(library.name, set()).add(library.version)
    return found


def grade(own: str, found: set[str | None] | None) -> str:
    """Grade the versions that were found. Of several copies, one that agrees is enough."""
    if found is None:
        return "missed"
    versions = {version.removesuffix(".0") for version in found if version}
    if not versions:
        return "unknown"
    return "right" if own.removesuffix(".0") in versions else "wrong"


def main() -> int:
    """Print each disagreement, then the totals."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="check only these packages")
    parser.add_argument("--folder", type=Path, help="keep the installed packages here")
    options = parser.parse_args()
    chosen = [
        (requirement, module, questions)
        for requirement, module, questions in PACKAGES
        if not options.names or requirement.partition("==")[0] in options.names
    ]
    totals: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for requirement, module, questions in chosen:
            folder = (options.folder or Path(scratch)) / requirement.replace("==", "-")
            try:
                if not folder.exists():
                    install(requirement, folder)
                own = own_versions(folder, module, questions)
            except subprocess.SubprocessError:
                print(f"failed   {requirement}: it could not be installed or asked")
                totals["failed"] += 1
                continue
            found = inventory(folder, requirement)
            for library, version in own.items():
                result = grade(version, found.get(library))
                totals[result] += 1
                if result != "right":
                    print(f"{result:8} {requirement}: {library} {version}, {found.get(library)}")
    print(f"{len(chosen)} wheels:", ", ".join(f"{n} {kind}" for kind, n in totals.most_common()))
    failures = totals.keys() - {"right", "unknown"}
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
