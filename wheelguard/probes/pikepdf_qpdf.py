"""pikepdf's qpdf, with a compressed stream."""

from __future__ import annotations

PACKAGES = ("pikepdf",)


def round_trip() -> tuple[object, object]:
    import io

    import pikepdf

    data = bytes(range(256)) * 40
    document = pikepdf.new()
    document.Root.Probe = pikepdf.Stream(document, data)
    file = io.BytesIO()
    document.save(file)
    with pikepdf.open(file) as copy:
        return copy.Root.Probe.read_bytes(), data


CALL_PROBES = {"pikepdf.round-trip": round_trip}
