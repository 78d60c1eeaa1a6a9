"""The inventory as a CycloneDX 1.6 bill of materials that a vulnerability scanner can match.

It is written as plain data. cyclonedx-python-lib sorts a component's properties and drops the
repeated ones, after which no reader could tell which belong to one file.
"""

from __future__ import annotations

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from cyclonedx.spdx import fixup_id
from packageurl import PackageURL

from wheelguard import __version__
from wheelguard.model import DeclaredComponent, Distribution, Library, Report
from wheelguard.reporting import wheel_labels
from wheelguard.reporting.formats.words import is_incomplete
from wheelguard.text import licenses
from wheelguard.text.escapes import clipped, json_without_commands, one_line

#: The schema's limit for a version.
_LONGEST_TEXT = 1024
_SHA256 = re.compile("[0-9a-f]{64}")

_JsonObject = dict[str, Any]


def render(report: Report) -> str:
    """Render the bill. Its components are a flat list, since some scanners read only that level."""
    graph = _ComponentGraph(report.distributions)
    components = graph.components()
    dependencies = [graph.dependencies(component["bom-ref"]) for component in components]
    metadata = _metadata(report)
    if wheels := _wheels_of_subject(report):
        subject = _subject_component(wheels)
        metadata["component"] = subject
        dependencies.append({"ref": subject["bom-ref"], "dependsOn": graph.contents(wheels)})
    document = {
        "$schema": "http://cyclonedx.org/schema/bom-1.6.schema.json",
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": metadata,
        "components": components,
        "dependencies": dependencies,
    }
    return json_without_commands(json.dumps(document, indent=2)) + "\n"


@dataclass(frozen=True)
class _OwnedCopy:
    """A copy of a library, and the reference of the distribution that bundles it."""

    owner: str
    library: Library


class _ComponentGraph:
    """The components of a bill and what each depends on, by their references (``bom-ref``)."""

    def __init__(self, dists: Iterable[Distribution]) -> None:
        self._dists = {_distribution_reference(dist): dist for dist in dists}
        self._copies: dict[str, list[_OwnedCopy]] = defaultdict(list)
        self._declared: dict[str, DeclaredComponent] = {}
        self._declared_by: dict[str, list[str]] = defaultdict(list)
        self._sonames: set[str] = set()
        self._depends_on: dict[str, set[str]] = defaultdict(set)
        for owner, dist in self._dists.items():
            self._add_bundled(owner, dist)
            self._add_declared(owner, dist)
            self._add_needs(owner, dist)
            self._add_requirements(owner, dist)
            self._add_links_between_libraries(dist)

    def components(self) -> list[_JsonObject]:
        """Describe the distributions, then what they bundle, declare and need."""
        components = []
        for reference, dist in self._dists.items():
            components.append(_distribution_component(reference, dist))
        for reference in sorted(self._copies):
            components.append(_library_component(reference, self._copies[reference]))
        # A library that was both declared and seen in the files is described only once.
        for reference in sorted(self._declared.keys() - self._copies.keys()):
            owners = self._declared_by[reference]
            components.append(_declared_component(reference, self._declared[reference], owners))
        for soname in sorted(self._sonames):
            components.append(_needed_component(soname))
        return components

    def dependencies(self, reference: str) -> _JsonObject:
        """Return a component's entry in the bill's ``dependencies``."""
        # Two files of one library, such as libssl and libcrypto, are one component.
        others = self._depends_on[reference] - {reference}
        return {"ref": reference, "dependsOn": sorted(others)}

    def contents(self, wheels: Iterable[Distribution]) -> list[str]:
        """Return the references of some wheels, and of what they directly depend on."""
        references = set()
        for wheel in wheels:
            reference = _distribution_reference(wheel)
            references |= {reference, *self._depends_on[reference]}
        return sorted(references)

    def _add_bundled(self, owner: str, dist: Distribution) -> None:
        for library in dist.bundled:
            reference = _library_reference(library, dist)
            self._copies[reference].append(_OwnedCopy(owner, library))
            self._depends_on[owner].add(reference)

    def _add_declared(self, owner: str, dist: Distribution) -> None:
        for component in dist.declared:
            reference = _library_reference(component, dist)
            self._declared.setdefault(reference, component)
            if owner not in self._declared_by[reference]:
                self._declared_by[reference].append(owner)
            self._depends_on[owner].add(reference)

    def _add_needs(self, owner: str, dist: Distribution) -> None:
        for soname in dist.needs:
            self._sonames.add(_safe_text(soname))
            self._depends_on[owner].add(_needed_reference(soname))

    def _add_requirements(self, owner: str, dist: Distribution) -> None:
        for reference, other in self._dists.items():
            if other.name in dist.requires and _share_a_machine(dist, other):
                self._depends_on[owner].add(reference)

    def _add_links_between_libraries(self, dist: Distribution) -> None:
        """Make each vendored library depend on what its file needs, or has linked statically."""
        vendored = [library for library in dist.bundled if library.linkage == "vendored"]
        vendored_files = {library.file for library in vendored}
        vendored_in = defaultdict(list)
        static_in = defaultdict(list)
        for library in dist.bundled:
            if library.linkage == "vendored":
                vendored_in[library.file].append(_library_reference(library, dist))
            elif library.file in vendored_files:
                static_in[library.file].append(_library_reference(library, dist))

        for library in vendored:
            depends_on = self._depends_on[_library_reference(library, dist)]
            depends_on.update(static_in[library.file])
            for needed in library.needs:
                depends_on.update(vendored_in[needed])
                if needed in dist.needs:
                    depends_on.add(_needed_reference(needed))


def _share_a_machine(first: Distribution, second: Distribution) -> bool:
    first_machines = wheel_labels.machines(first)
    second_machines = wheel_labels.machines(second)
    # A wheel with the tag "any" names no machine, and installs on all of them.
    if not first_machines or not second_machines:
        return True
    return not first_machines.isdisjoint(second_machines)


def _metadata(report: Report) -> _JsonObject:
    properties = [
        _property("verdict", report.verdict),
        _property("complete", _boolean(not is_incomplete(report))),
    ]
    for skipped in report.skipped:
        properties.append(_property("skipped", f"{skipped.file}: {skipped.reason}"))
    tool = {"type": "application", "name": "wheelguard", "version": __version__}
    return {
        "timestamp": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "tools": {"components": [tool]},
        "properties": properties,
    }


def _wheels_of_subject(report: Report) -> list[Distribution]:
    """Return the wheels of the one release that the bill is about, or none."""
    wheels = [dist for dist in report.distributions if dist.name == report.subject]
    if len({wheel.version for wheel in wheels}) > 1:
        return []
    return wheels


def _subject_component(wheels: Sequence[Distribution]) -> _JsonObject:
    """Describe one wheel, or the release of several.

    The wheels stay among the components too, where scanners look for packages. So the subject
    needs a reference of its own.
    """
    first = wheels[0]
    purl = _distribution_reference(first)
    digest = first.sha256
    if len(wheels) > 1:
        purl = _purl("pypi", first.name, _safe_text(first.version))
        digest = None
    is_one_license = all(wheel.license == first.license for wheel in wheels)
    return _component(
        f"subject:{purl}",
        first.name,
        version=_safe_text(first.version),
        purl=purl,
        hashes=_hashes([digest]),
        licenses=_own_license(first) if is_one_license else [],
    )


def _own_license(dist: Distribution) -> list[_JsonObject]:
    # A slash means a choice only among crates.
    if dist.license and "/" in dist.license:
        return [{"license": {"name": _safe_text(dist.license)}}]
    return _licenses([dist.license])


def _distribution_reference(dist: Distribution) -> str:
    qualifiers = {"file_name": _safe_text(dist.wheel)} if dist.wheel else None
    return _purl("pypi", dist.name, _safe_text(dist.version), qualifiers=qualifiers)


def _library_reference(library: Library | DeclaredComponent, dist: Distribution) -> str:
    """Return the reference that all copies of one build of a library share."""
    parts = [_purl("generic", library.name, library.version)]
    if recorded := _recorded_purl(library):
        parts.append(recorded)
    # Copies of unknown versions may differ, so each distribution's copy is a component of its own.
    is_from_name = isinstance(library, Library) and library.is_version_from_name
    if not library.version or is_from_name:
        parts.append(_safe_text(dist.name))
    return "|".join(parts)


def _needed_reference(soname: str) -> str:
    return f"needed:{_safe_text(soname)}"


def _distribution_component(reference: str, dist: Distribution) -> _JsonObject:
    properties = [_property("target", _boolean(dist.target))]
    if dist.platform is not None:
        properties.append(_property("platform", dist.platform))
    for name, presence in dist.capabilities.items():
        properties.append(_property(f"capability:{name}", presence))
    return _component(
        reference,
        dist.name,
        version=_safe_text(dist.version),
        purl=reference,
        hashes=_hashes([dist.sha256]),
        licenses=_own_license(dist),
        properties=properties,
    )


def _library_component(reference: str, copies: Sequence[_OwnedCopy]) -> _JsonObject:
    first = copies[0].library
    properties = []
    for copy in copies:
        properties.extend(_copy_properties(copy))
    if first.end_of_life is not None:
        properties.append(_property("end-of-life", first.end_of_life))
    return _component(
        reference,
        first.name,
        version=_optional_text(first.version),
        cpe=_optional_text(first.cpe),
        purl=_recorded_purl(first) or _purl("generic", first.name, first.version),
        hashes=_hashes(copy.library.sha256 for copy in copies),
        licenses=_licenses(copy.library.license for copy in copies),
        properties=properties,
    )


def _copy_properties(copy: _OwnedCopy) -> list[_JsonObject]:
    """Describe one copy. A reader takes the property ``distribution`` as the start of a copy."""
    library = copy.library
    properties = [
        _property("distribution", copy.owner),
        _property("file", library.file),
        _property("linkage", library.linkage),
        _property("exported", _boolean(library.exported)),
    ]
    if library.sha256 is not None:
        properties.append(_property("sha256", library.sha256))
    if library.soname:
        properties.append(_property("soname", library.soname))
    if library.is_version_from_name:
        properties.append(_property("version-from", "file name"))
    return properties


def _declared_component(
    reference: str, declared: DeclaredComponent, owners: Sequence[str]
) -> _JsonObject:
    """Describe a component that only the wheels' own SBOMs list."""
    return _component(
        reference,
        declared.name,
        version=_optional_text(declared.version),
        description="Listed by the distribution's own SBOM, and not seen in its files.",
        cpe=_optional_text(declared.cpe),
        purl=_recorded_purl(declared),
        licenses=_licenses([declared.license]),
        properties=[_property("declared-by", owner) for owner in owners],
    )


def _needed_component(soname: str) -> _JsonObject:
    """Describe a needed library. It has no version or purl, because those depend on the system."""
    return _component(
        _needed_reference(soname),
        soname,
        description="Needed from outside the distribution, and not shipped in it.",
        properties=[_property("linkage", "system")],
    )


def _component(reference: str, name: str, **fields: object) -> _JsonObject:
    """Build a component, without the fields that are empty."""
    filled = {key: value for key, value in fields.items() if value}
    return {"type": "library", "bom-ref": reference, "name": _safe_text(name), **filled}


def _hashes(digests: Iterable[str | None]) -> list[_JsonObject]:
    valid = [digest for digest in digests if digest and _SHA256.fullmatch(digest)]
    return [{"alg": "SHA-256", "content": digest} for digest in dict.fromkeys(valid)]


def _licenses(expressions: Iterable[str | None]) -> list[_JsonObject]:
    """Give the licence of some copies as an SPDX id, as an expression, or else as a name."""
    known = sorted({_safe_text(expression) for expression in expressions if expression})
    if not known:
        return []

    combined = known[0]
    # If the copies are under different licences, all of them apply to the component.
    if len(known) > 1:
        combined = " AND ".join(f"({expression})" for expression in known)

    if spdx_id := fixup_id(combined):
        return [{"license": {"id": spdx_id}}]
    if licenses.is_valid(combined):
        # Older crates write "MIT/Apache-2.0" for a choice.
        return [{"expression": combined.replace("/", " OR ")}]
    return [{"license": {"name": combined}}]


def _recorded_purl(library: Library | DeclaredComponent) -> str | None:
    """Return the purl from the wheel's own records, if that purl is valid."""
    if not library.purl:
        return None
    try:
        PackageURL.from_string(library.purl)
    except ValueError:
        return None
    return _safe_text(library.purl)


def _purl(
    kind: str, name: str, version: str | None, *, qualifiers: dict[str, str] | None = None
) -> str:
    """Build a package URL. Slashes are replaced, because a slash would start a namespace."""
    name = _safe_text(name).replace("/", "-").strip() or "unknown"
    if version:
        version = _safe_text(version).replace("/", "-")
    return str(PackageURL(type=kind, name=name, version=version, qualifiers=qualifiers))


def _property(name: str, value: str) -> _JsonObject:
    return {"name": f"wheelguard:{_safe_text(name)}", "value": _safe_text(value)}


def _boolean(value: bool) -> str:
    return "true" if value else "false"


def _optional_text(text: str | None) -> str | None:
    return _safe_text(text) if text else None


def _safe_text(text: str) -> str:
    """Make text from a wheel printable, not empty, and short enough for the schema."""
    return clipped(one_line(text), _LONGEST_TEXT) or "unknown"
