"""lxml's libxml2 and libxslt."""

from __future__ import annotations

PACKAGES = ("lxml",)


def transform() -> tuple[object, object]:
    from lxml import etree

    sheet = etree.XML(
        '<total xmlns:x="http://www.w3.org/1999/XSL/Transform" x:version="1.0">'
        '<x:value-of select="sum(//n)"/></total>'
    )
    add_up = etree.XSLT(sheet)
    result = add_up(etree.XML("<all><n>2</n><n>3</n></all>"))
    return result.getroot().text, "5"


CALL_PROBES = {"lxml.transform": transform}
