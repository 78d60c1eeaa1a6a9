"""Read the SBOMs that a wheel carries in ``.dist-info/sboms/``, as PEP 770 describes.

An SBOM is only a hint, so whatever cannot be understood in it is passed over.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.host import limits

_MAX_FILES = 64
_MAX_COMPONENTS = 10_000
_MAX_TEXT_LENGTH = 1024

_PURL = re.compile(
    r"pkg:(?P<ecosystem>[a-z][a-z0-9.+-]*)/"
    r"(?:[^@?# ]*/)?"  # the namespace
    r"(?P<name>[^/@?# ]+)"
    r"(?:@(?P<version>[^?# ]+))?"
    r"(?:[?#]\S*)?"  # the qualifiers and the subpath
)
_LICENSE_EXPRESSION = re.compile(r"[\w.+() -]+", re.ASCII)

#: The ecosystems of Linux distributions.
_SYSTEM_ECOSYSTEMS = ("rpm", "deb", "apk", "alpm")
#: The ecosystems whose packages are the C and C++ libraries themselves, and no bindings.
_UPSTREAM_ECOSYSTEMS = ("generic", "github", "gitlab", "bitbucket", "conan", "conda", "vcpkg")
#: The kinds of component that can be code inside a wheel. A component need not state its kind.
_CODE_KINDS = ("", "library", "framework", "application", "source", "archive", "other")
#: SPDX's relationships that say of their first element that it is not always shipped.
_NOT_SHIPPED = re.compile(r"(BUILD|DEV|TEST|PROVIDED)_(DEPENDENCY|TOOL)_OF")
_OPTIONAL = re.compile(r"OPTIONAL_(COMPONENT|DEPENDENCY)_OF")

_JsonObject = dict[str, Any]


@dataclass(frozen=True)
class SbomComponent:
    """One piece of software that an SBOM lists."""

    name: str
    version: str | None
    purl: str | None
    cpe: str | None
    license: str | None
    #: The SBOM says that only some builds have the component.
    is_optional: bool = False
    #: The component's identifier inside the SBOM.
    reference: str = ""
    #: False if the SBOM says that the component only builds or tests the distribution.
    is_shipped: bool = True

    @property
    def ecosystem(self) -> str | None:
        """The type of the component's purl, such as ``rpm`` or ``cargo``."""
        if self.purl is None:
            return None
        return self.purl.removeprefix("pkg:").partition("/")[0]

    @property
    def is_crate(self) -> bool:
        """Whether the component is a Rust crate."""
        return self.ecosystem == "cargo"

    @property
    def is_system_package(self) -> bool:
        """Whether the component is a package of a Linux distribution."""
        return self.ecosystem in _SYSTEM_ECOSYSTEMS

    @property
    def is_upstream(self) -> bool:
        """Whether the component may be a C or C++ library as its own project releases it."""
        return self.ecosystem is None or self.ecosystem in _UPSTREAM_ECOSYSTEMS


def read_components(dist: Dist, site: Site) -> list[SbomComponent]:
    """Return the components of a distribution's SBOMs, without itself and its build tools."""
    listed = list(itertools.islice(_listed_components(dist, site), _MAX_COMPONENTS))
    # A wheel may list a build tool in two SBOMs, and mark it as not shipped in only one of them.
    # A crate is an exception: it may only build one file of the wheel, and be part of another.
    not_shipped = {
        (component.name, component.version)
        for component in listed
        if not component.is_shipped and not component.is_crate
    }

    components = []
    for component in listed:
        if not component.name:
            continue
        if not component.is_shipped or (component.name, component.version) in not_shipped:
            continue
        if _is_part_of(dist, component) or _is_python(component):
            continue
        components.append(component)
    return list(dict.fromkeys(components))


def _listed_components(dist: Dist, site: Site) -> Iterator[SbomComponent]:
    for document in _documents(dist, site):
        # The two formats use different keys, so each reader finds nothing in the other format.
        yield from _read_cyclonedx(document)
        yield from _read_spdx(document)


def _documents(dist: Dist, site: Site) -> Iterator[_JsonObject]:
    bytes_left = limits.MAX_METADATA_SIZE
    for path in site.metadata_files(dist, "sboms")[:_MAX_FILES]:
        size = site.size(path)
        if size > bytes_left:
            continue
        bytes_left -= size
        try:
            document = json.loads(site.read_start(path, size))
        except (OSError, ValueError, RecursionError):
            continue
        if isinstance(document, dict):
            yield document


def _read_cyclonedx(document: _JsonObject) -> Iterator[SbomComponent]:
    """Yield the components in the order of the document, each before those nested in it."""
    # A stack is used in place of recursion, because the nesting may be very deep.
    stack = [(entry, False) for entry in reversed(_objects(document, "components"))]
    while stack:
        entry, has_optional_parent = stack.pop()
        scope = _text(entry, "scope")
        is_optional = has_optional_parent or scope == "optional"
        is_shipped = scope != "excluded"
        if _text(entry, "type") in _CODE_KINDS:
            yield _make_component(
                name=_text(entry, "name"),
                version=_text(entry, "version"),
                identifiers=[_text(entry, "purl"), _text(entry, "cpe")],
                expression=_cyclonedx_licenses(entry),
                reference=_text(entry, "bom-ref"),
                is_optional=is_optional,
                is_shipped=is_shipped,
            )
        if is_shipped:
            for nested in reversed(_objects(entry, "components")):
                stack.append((nested, is_optional))


def _cyclonedx_licenses(component: _JsonObject) -> str:
    """Join a component's licences into one SPDX expression. It is empty if any is unknown."""
    expressions = [_cyclonedx_license(entry) for entry in _objects(component, "licenses")]
    if not all(expressions):
        return ""
    if len(expressions) == 1:
        return expressions[0]
    return " AND ".join(f"({part})" if " " in part else part for part in expressions)


def _cyclonedx_license(entry: _JsonObject) -> str:
    single_license = entry.get("license")
    if isinstance(single_license, dict):
        return _text(single_license, "id")
    return _text(entry, "expression")


def _read_spdx(document: _JsonObject) -> Iterator[SbomComponent]:
    not_shipped = _spdx_elements(document, relationship=_NOT_SHIPPED)
    optional = _spdx_elements(document, relationship=_OPTIONAL)
    for entry in _objects(document, "packages"):
        reference = _text(entry, "SPDXID")
        is_shipped = reference not in not_shipped
        is_code = _text(entry, "primaryPackagePurpose").lower() in _CODE_KINDS
        # What is not shipped is kept whatever its kind, because it rules out its twin in another
        # SBOM.
        if is_shipped and not is_code:
            continue
        links = _objects(entry, "externalRefs")
        yield _make_component(
            name=_text(entry, "name"),
            version=_text(entry, "versionInfo"),
            identifiers=[_text(link, "referenceLocator") for link in links],
            expression=_text(entry, "licenseConcluded") or _text(entry, "licenseDeclared"),
            reference=reference,
            is_optional=reference in optional,
            is_shipped=is_shipped,
        )


def _spdx_elements(document: _JsonObject, relationship: re.Pattern[str]) -> set[str]:
    """Return the identifier of the first element of each relationship of some types."""
    return {
        _text(entry, "spdxElementId")
        for entry in _objects(document, "relationships")
        if relationship.fullmatch(_text(entry, "relationshipType"))
    }


def _make_component(
    *,
    name: str,
    version: str,
    identifiers: Sequence[str],
    expression: str,
    reference: str,
    is_optional: bool,
    is_shipped: bool,
) -> SbomComponent:
    """Build a component from what is well formed. ``identifiers`` may hold a purl and a CPE."""
    purl = _PURL.fullmatch(_first_with_prefix(identifiers, "pkg:") or "")
    if not version and purl and purl["version"]:
        version = _printable(unquote(purl["version"]))
    expression = expression.replace("/", " OR ")  # as older crates write a choice
    return SbomComponent(
        name=name,
        version=version or None,
        purl=purl[0] if purl else None,
        cpe=_first_with_prefix(identifiers, "cpe:"),
        license=expression if _LICENSE_EXPRESSION.fullmatch(expression) else None,
        is_optional=is_optional,
        reference=reference,
        is_shipped=is_shipped,
    )


def _first_with_prefix(identifiers: Sequence[str], prefix: str) -> str | None:
    for identifier in identifiers:
        if identifier.startswith(prefix):
            return identifier
    return None


def _is_part_of(dist: Dist, component: SbomComponent) -> bool:
    """Tell whether a component is the distribution itself, or one of its modules."""
    # A module has a name of its own, but the purl of its distribution.
    purl = _PURL.fullmatch(component.purl or "")
    if purl and purl["ecosystem"] == "pypi" and canonicalize_name(purl["name"]) == dist.name:
        return True
    return canonicalize_name(component.name) == dist.name and component.version == dist.version


def _is_python(component: SbomComponent) -> bool:
    """Tell whether a component is the interpreter, which a wheel needs but does not ship."""
    if component.cpe and ":a:python:python:" in component.cpe:
        return True
    if component.is_crate:  # the crate ``cpython`` is a binding, and is compiled into the wheel
        return False
    return component.name.lower() in ("python", "cpython")


def _objects(parent: _JsonObject, key: str) -> list[_JsonObject]:
    """Return the objects in the list under a key. Anything of another type is left out."""
    entries = parent.get(key)
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if isinstance(entry, dict)]


def _text(entry: _JsonObject, key: str) -> str:
    """Return the text under a key, or an empty text if there is no usable text."""
    value = entry.get(key)
    if not isinstance(value, str):
        return ""
    if value in ("NOASSERTION", "NONE"):  # SPDX's words for a missing value
        return ""
    return _printable(value)


def _printable(text: str) -> str:
    """Return a text that is safe to show in a report, or else an empty text."""
    if len(text) > _MAX_TEXT_LENGTH or not text.isprintable():
        return ""
    return text.strip()
