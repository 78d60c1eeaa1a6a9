"""Compile tiny Windows and macOS libraries on Linux, with no SDK, and pack them as wheels."""

import functools
import glob
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from tests.support.lab import Lab

WINDOWS, MACOS = "py3-none-win_amd64", "py3-none-macosx_11_0_arm64"
MINGW = "x86_64-w64-mingw32-"


@functools.cache
def llvm_tool(name):
    """Debian adds the release to these names."""
    return shutil.which(name) or max(glob.glob(f"/usr/bin/{name}-[0-9]*"), default=None)


needs_mingw = pytest.mark.skipif(not shutil.which(f"{MINGW}gcc"), reason="needs mingw-w64")
needs_clang = pytest.mark.skipif(
    not (llvm_tool("clang") and llvm_tool("ld64.lld")), reason="needs clang and lld"
)


def _run(*command):
    subprocess.run(command, check=True)


class ForeignLab(Lab):
    """Pack what it builds with ``wheel(package, WINDOWS)`` or ``wheel(package, MACOS)``."""

    def dll(self, name, source, *linked, version=None, linker=None, delayed=(), runtime=False):
        """A DLL or .pyd for x86-64. It exports all that is global, unless it uses dllexport.

        ``linked`` has DLLs and flags, and ``delayed`` has DLLs to load at the first call.
        ``version`` is for the version resource, as in "14.28.1.0". ``linker`` is such as (14, 44).
        Without ``runtime`` it is quick to build, has no C library and imports only from ``linked``.
        """
        file = self.file("source.c", source)
        output, inputs = file.with_name(name), [file, *linked]
        if version:
            script = self.file(
                "version.rc", f"1 VERSIONINFO FILEVERSION {version.replace('.', ',')} {{}}"
            )
            inputs.append(script.with_suffix(".o"))
            _run(f"{MINGW}windres", "--preprocessor=cat", script, inputs[-1])
        if delayed:
            self._link_with_delay(output, file, inputs[1:], delayed)
        else:
            flags = [] if runtime else ["-nostdlib", "-Wl,-e,0"]
            flags += ["-shared", "-O1", "-s", f"-Wl,--output-def,{output}.def"]
            _run(f"{MINGW}gcc", *flags, "-o", output, *inputs)
        if linker:
            data = bytearray(output.read_bytes())
            at = int.from_bytes(data[0x3C:0x40], "little") + 26
            data[at : at + 2] = bytes(linker)
            output.write_bytes(data)
        return output

    def _link_with_delay(self, output, source, linked, delayed):
        """GNU ld leaves delay imports out of the header. The result can be read, but not run."""
        link, piece = llvm_tool("lld-link") or pytest.skip("needs lld"), source.with_suffix(".o")
        source.write_text(source.read_text() + "\nvoid __delayLoadHelper2(void) {}\n")
        _run(f"{MINGW}gcc", "-c", "-O1", source, "-o", piece)
        inputs = [piece, *(f"/delayload:{each.name}" for each in delayed)]
        for each in (*linked, *delayed):
            inputs.append(each if each.suffix == ".o" else f"{each}.lib")
            if each.suffix != ".o":
                names = self.file("names.def", f"LIBRARY {each.name}\n")
                names.write_bytes(names.read_bytes() + Path(f"{each}.def").read_bytes())
                _run(link, "/machine:x64", f"/def:{names}", f"/out:{inputs[-1]}")
        _run(link, "/lldmingw", "/dll", "/noentry", f"/out:{output}", *inputs)

    def dylib(self, name, source, *linked, install_name=None, machine="arm64", language="c"):
        """A dylib, or a bundle if the name ends in .so. What is undefined is a flat lookup.

        ``linked`` has dylibs and the linker's flags, such as "-rpath", "@loader_path".
        ``language`` may also be "c++" or "objective-c". No headers are at hand.
        """
        file = self.file("source", source)
        output, piece = file.with_name(name), file.with_suffix(".o")
        target = ["-target", f"{machine}-apple-macos11", "-x", language]
        _run(llvm_tool("clang"), *target, "-O1", "-w", "-c", file, "-o", piece)
        kind = ["-dylib", "-install_name", install_name or f"@rpath/{name}"]
        _run(
            llvm_tool("ld64.lld"),
            *("-arch", machine, "-platform_version", "macos", "11.0", "11.0"),
            *(["-bundle"] if name.endswith(".so") else kind),
            *("-undefined", "dynamic_lookup", piece, *linked, "-o", output),
        )
        return output

    def chained(self, dylib, imports):
        """Give a dylib chained fixups, which lld 14 cannot write, in place of its bind opcodes.

        ``imports`` has a name and a library's ordinal for each of the first words of ``__DATA``.
        """
        data, at, segments = bytearray(dylib.read_bytes()), 32, []
        for _ in range(count := struct.unpack_from("<I", data, 16)[0]):
            kind, size = struct.unpack_from("<II", data, at)
            if kind == 0x19:  # LC_SEGMENT_64
                segments.append((at, *struct.unpack_from("<16sQQQ", data, at + 8)))
            elif kind == 0x80000022:  # LC_DYLD_INFO_ONLY
                info = at
            at += size
        [(index, (_, _, address, _, offset))] = [
            each for each in enumerate(segments) if each[1][1].rstrip(b"\0") == b"__DATA"
        ]
        table, names = b"", b""
        for number, (name, ordinal) in enumerate(imports):
            step = 2 if number + 1 < len(imports) else 0
            struct.pack_into("<Q", data, offset + 8 * number, 1 << 63 | step << 51 | number)
            table += struct.pack("<I", ordinal & 0xFF | len(names) << 9)
            names += f"_{name}\0".encode()
        places = [4 + 4 * len(segments) if n == index else 0 for n in range(len(segments))]
        starts = struct.pack(f"<{len(segments) + 1}I", len(segments), *places)
        starts += struct.pack("<IHHQIHH", 24, 0x4000, 6, address, 0, 1, 0)
        after = 32 + len(starts)
        fixups = struct.pack("<8I", 0, 32, after, after + len(table), len(imports), 1, 0, 0)
        fixups += starts + table + names
        data += bytes(-len(data) % 8)
        trie = struct.unpack_from("<II", data, info + 40)
        commands = 0x80000034, 16, len(data), len(fixups), 0x80000033, 16, *trie, 0x2A, 16, 0, 0
        struct.pack_into("<12I", data, info, *commands)
        struct.pack_into("<I", data, 16, count + 2)
        data += fixups
        last, *_, start = segments[-1]  # __LINKEDIT
        struct.pack_into("<QQQ", data, last + 32, len(data) - start, start, len(data) - start)
        return self.file(dylib.name, bytes(data))

    def universal(self, *slices):
        """One file with the slices of several machines, under the first one's name."""
        header, body = b"\xca\xfe\xba\xbe" + len(slices).to_bytes(4, "big"), b""
        for data in (each.read_bytes() for each in slices):
            header += data[4:8][::-1] + data[8:12][::-1]
            header += b"".join(n.to_bytes(4, "big") for n in (0x4000 + len(body), len(data), 14))
            body += data + bytes(-len(data) % 0x4000)
        return self.file(slices[0].name, header.ljust(0x4000, b"\0") + body)
