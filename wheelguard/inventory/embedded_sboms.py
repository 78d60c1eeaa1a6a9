"""Read the SBOMs that a wheel carries in ``.dist-info/sboms/``, as PEP 770 describes.

An SBOM is only a hint, so whatever cannot be understood in it is passed over.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.host import limits

_MAX_FILES = 64
_MAX_COMPONENTS = 10_000
_MAX_LENGTH = 1024
_PURL = re.compile(r"pkg:([a-z][a-z0-9.+-]*)/(?:[^@?# ]*/)?([^/@?# ]+)(?:@([^?# ]+))?(?:[?#]\S*)?")
#: The kinds of component that can be code inside a wheel.
_CODE = ("", "library", "framework", "application", "source", "archive", "other")
#: SPDX's relationships that say of their first element that it is not always shipped.
_NOT_SHIPPED = re.compile(r"(BUILD|DEV|TEST|PROVIDED)_(DEPENDENCY|TOOL)_OF")
_OPTIONAL = re.compile(r"OPTIONAL_(COMPONENT|DEPENDENCY)_OF")

_Object = dict[str, Any]


@dataclass(frozen=True)
class SbomComponent:
    """One piece of software that an SBOM lists."""

    name: str
    version: str | None
    purl: str | None
    cpe: str | None
    license: str | None
    #: The SBOM says that only some builds have it.
    is_optional: bool = False
    #: The identifier that it has inside the SBOM.
    reference: str = ""
    #: False if the SBOM says that it only builds or tests the distribution.
    is_shipped: bool = True

    @property
    def ecosystem(self) -> str | None:
        """The type of its purl, such as ``rpm`` or ``cargo``."""
        return self.purl and self.purl.removeprefix("pkg:").partition("/")[0]


def read_components(dist: Dist, site: Site) -> list[SbomComponent]:
    """Return the components of a distribution's SBOMs, without itself and its build tools."""
    listed = (
        each
        for document in _documents(dist, site)
        for each in chain(_cyclonedx(document), _spdx(document))
    )
    found = list(islice(listed, _MAX_COMPONENTS))
    # A twin in another format may lack the mark. But a crate may build one file, and be in another.
    marked = (each for each in found if not each.is_shipped and each.ecosystem != "cargo")
    unshipped = {(each.name, each.version) for each in marked}
    shipped = (e for e in found if e.is_shipped and (e.name, e.version) not in unshipped)
    others = (e for e in shipped if e.name and not (_is_part_of(dist, e) or _is_python(e)))
    return list(dict.fromkeys(others))


def _documents(dist: Dist, site: Site) -> Iterator[_Object]:
    left = limits.MAX_METADATA_SIZE
    for path in site.metadata_files(dist, "sboms")[:_MAX_FILES]:
        if (size := site.size(path)) <= left:
            left -= size
            document = None
            with contextlib.suppress(OSError, ValueError, RecursionError):
                document = json.loads(site.read_start(path, size))
            if isinstance(document, dict):
                yield document


def _cyclonedx(document: _Object) -> Iterator[SbomComponent]:
    pending = [(entry, False) for entry in reversed(_objects(document, "components"))]
    while pending:
        entry, is_optional = pending.pop()
        scope = _text(entry, "scope")
        is_optional |= scope == "optional"
        if _text(entry, "type") in _CODE:
            licenses = [_cyclonedx_license(each) for each in _objects(entry, "licenses")]
            if len(licenses) > 1:
                licenses = [f"({each})" if " " in each else each for each in licenses]
            expression = " AND ".join(licenses) if all(licenses) else ""
            name, version, *ids = (_text(entry, key) for key in ("name", "version", "purl", "cpe"))
            found = _component(name, version, ids, expression, is_optional, _text(entry, "bom-ref"))
            yield replace(found, is_shipped=False) if scope == "excluded" else found
        if scope != "excluded":
            pending += ((each, is_optional) for each in reversed(_objects(entry, "components")))


def _cyclonedx_license(entry: _Object) -> str:
    inner = entry.get("license")
    return _text(inner, "id") if isinstance(inner, dict) else _text(entry, "expression")


def _spdx(document: _Object) -> Iterator[SbomComponent]:
    relationships = [
        (_text(each, "spdxElementId"), _text(each, "relationshipType"))
        for each in _objects(document, "relationships")
    ]
    unshipped = {element for element, kind in relationships if _NOT_SHIPPED.fullmatch(kind)}
    optional = {element for element, kind in relationships if _OPTIONAL.fullmatch(kind)}
    for entry in _objects(document, "packages"):
        reference = _text(entry, "SPDXID")
        is_code = _text(entry, "primaryPackagePurpose").lower() in _CODE
        if not is_code and reference not in unshipped:
            continue
        ids = [_text(each, "referenceLocator") for each in _objects(entry, "externalRefs")]
        expression = _text(entry, "licenseConcluded") or _text(entry, "licenseDeclared")
        name, version = _text(entry, "name"), _text(entry, "versionInfo")
        found = _component(name, version, ids, expression, reference in optional, reference)
        yield replace(found, is_shipped=False) if reference in unshipped else found


def _component(
    name: str, version: str, identifiers: list[str], expression: str, optional: bool, reference: str
) -> SbomComponent:
    """Build a component from what is well formed. ``identifiers`` may hold a purl and a CPE."""
    purl = next((_PURL.fullmatch(each) for each in identifiers if each.startswith("pkg:")), None)
    if purl and not version:
        version = _printable(unquote(purl[3] or ""))
    expression = expression.replace("/", " OR ")  # as older crates write a choice
    return SbomComponent(
        name=name,
        version=version or None,
        purl=purl[0] if purl else None,
        cpe=next((each for each in identifiers if each.startswith("cpe:")), None),
        license=expression if re.fullmatch(r"[\w.+() -]+", expression, re.ASCII) else None,
        is_optional=optional,
        reference=reference,
    )


def _is_part_of(dist: Dist, component: SbomComponent) -> bool:
    """Tell whether a component is the distribution itself, or one of its modules."""
    parts = _PURL.fullmatch(component.purl or "")
    if parts and parts[1] == "pypi" and canonicalize_name(parts[2]) == dist.name:
        return True
    return canonicalize_name(component.name) == dist.name and component.version == dist.version


def _is_python(component: SbomComponent) -> bool:
    """Tell whether a component is the interpreter, which a wheel needs but does not ship."""
    is_named = component.name.lower() in ("python", "cpython") and component.ecosystem != "cargo"
    return is_named or ":a:python:python:" in (component.cpe or "")


def _objects(parent: _Object, key: str) -> list[_Object]:
    entries = parent.get(key)
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []


def _text(entry: _Object, key: str) -> str:
    value = entry.get(key)
    return (
        _printable(value) if isinstance(value, str) and value not in ("NOASSERTION", "NONE") else ""
    )


def _printable(text: str) -> str:
    return text.strip() if len(text) <= _MAX_LENGTH and text.isprintable() else ""
