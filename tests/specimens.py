"""Packages that really collide, and look-alikes that do not."""

from pathlib import Path

TALLY = Path(__file__).parent.parent / "matrix" / "tally"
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
