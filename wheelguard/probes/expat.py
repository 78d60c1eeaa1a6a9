"""The standard library's Expat, which many wheels bundle too."""

from __future__ import annotations

PACKAGES = ("pyexpat", "xml.etree")


def parse() -> tuple[object, object]:
    from xml.etree import ElementTree

    root = ElementTree.fromstring("<a><b>1</b><b>&lt;</b></a>")
    return [element.text for element in root], ["1", "<"]


CALL_PROBES = {"xml.parse": parse}
