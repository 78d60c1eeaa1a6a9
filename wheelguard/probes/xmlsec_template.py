"""xmlsec, whose libxml2 works on the trees of lxml's libxml2."""

from __future__ import annotations

PACKAGES = ("xmlsec",)


def template() -> tuple[object, object]:
    import xmlsec
    from lxml import etree

    root = etree.XML("<letter/>")
    constants = xmlsec.constants
    signature = xmlsec.template.create(
        root, constants.TransformExclC14N, constants.TransformRsaSha256
    )
    root.append(signature)
    node = xmlsec.tree.find_node(root, "SignedInfo")
    return etree.QName(node).localname, "SignedInfo"


CALL_PROBES = {"xmlsec.template": template}
