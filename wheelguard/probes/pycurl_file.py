"""PycURL's libcurl, which reads a local file."""

from __future__ import annotations

PACKAGES = ("pycurl",)


def read() -> tuple[object, object]:
    import pathlib

    import pycurl

    parts: list[bytes] = []
    file = pathlib.Path(__file__)
    curl = pycurl.Curl()
    curl.setopt(pycurl.URL, file.as_uri())
    curl.setopt(pycurl.WRITEFUNCTION, parts.append)
    curl.perform()
    curl.close()
    return b"".join(parts), file.read_bytes()


CALL_PROBES = {"pycurl.read": read}
