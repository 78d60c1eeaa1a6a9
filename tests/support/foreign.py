"""Write tiny shared objects for any architecture, which the local compiler cannot."""

import struct

#: The ELF machine, the bits and the byte order of each architecture of manylinux and musllinux.
MACHINES = {
    "x86_64": (62, 64, "<"),
    "i686": (3, 32, "<"),
    "aarch64": (183, 64, "<"),
    "armv7l": (40, 32, "<"),
    "ppc64": (21, 64, ">"),
    "ppc64le": (21, 64, "<"),
    "s390x": (22, 64, ">"),
    "riscv64": (243, 64, "<"),
    "loongarch64": (258, 64, "<"),
    "ppc": (20, 32, ">"),
}


def shared_object(machine, soname, exports=(), references=(), needed=(), text=""):
    """One segment maps the whole file at address 0. It has no section headers."""
    number, bits, order = MACHINES[machine]
    word = "Q" if bits == 64 else "I"

    def pack(layout, *values):
        return struct.pack(order + layout.replace("w", word), *values)

    names = list(dict.fromkeys([*exports, *references]))
    strings = "\0".join(["", soname, "$ORIGIN", *needed, *names, text, ""]).encode()

    def at(name):
        return strings.index(b"\0" + name.encode() + b"\0") + 1

    symbols = bytes(24 if bits == 64 else 16)
    for name in names:
        kind, value = (0x12, 0, name in exports), 8 * (name in exports)
        symbols += (
            pack("IBBHww", at(name), *kind, value, 0)
            if bits == 64
            else pack("IwwBBH", at(name), value, 0, *kind)
        )
    relocations = b"".join(
        pack("ww", 0, (names.index(name) + 1) << (32 if bits == 64 else 8) | 1)
        + bytes(8 * (bits == 64))
        for name in references
    )
    hashes = pack("w" * 2 if machine == "s390x" else "II", 1, len(names) + 1) + bytes(
        8 * (len(names) + 2)
    )
    body, places = b"", []
    for table in (symbols, relocations, hashes, strings):
        places.append(256 + len(body))
        body += table + bytes(-len(table) % 8)
    rela = (
        [(7, places[1]), (8, len(relocations)), (9, 24)]
        if bits == 64
        else [(17, places[1]), (18, len(relocations)), (19, 8)]
    )
    tags = [
        *((1, at(name)) for name in needed),
        (14, at(soname)),
        (15, at("$ORIGIN")),
        (6, places[0]),
        *rela,
    ]
    tags += [(4, places[2]), (5, places[3]), (10, len(strings)), (0, 0)]
    dynamic = b"".join(pack("ww", *tag) for tag in tags)

    def segment(kind, start, size):
        if bits == 64:
            return pack("IIwwwwww", kind, 4, start, start, start, size, size, 8)
        return pack("IwwwwwIw", kind, start, start, start, size, size, 4, 8)

    size, entry = (64, 56) if bits == 64 else (52, 32)
    head = b"\x7fELF" + bytes([bits // 32, 1 if order == "<" else 2, 1]) + bytes(9)
    head += pack("HHIwwwIHHHHHH", 3, number, 1, 0, size, 0, 0, size, entry, 3, 0, 0, 0)
    head += segment(1, 0, 256 + len(body) + len(dynamic)) + segment(
        2, 256 + len(body), len(dynamic)
    )
    head += segment(0x6474E551, 0, 0)  # PT_GNU_STACK: the stack is not executable
    return head.ljust(256, b"\0") + body + dynamic
