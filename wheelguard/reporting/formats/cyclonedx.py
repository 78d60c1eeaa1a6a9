"""The inventory as a CycloneDX 1.6 bill of materials that a vulnerability scanner can match.

It is written as plain data. cyclonedx-python-lib sorts a component's properties and drops the
repeated ones, after which no reader could tell which belong to one file.
"""

from __future__ import annotations

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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
_LONGEST = 1024


def render(report: Report) -> str:
    """Render a flat list of components, because some scanners read only the top level."""
    dists = {_reference(dist): dist for dist in report.distributions}
    components = [_distribution(reference, dist) for reference, dist in dists.items()]
    libraries: dict[str, list[tuple[str, Library]]] = defaultdict(list)
    declared: dict[str, list[tuple[str, DeclaredComponent]]] = defaultdict(list)
    edges: dict[str, set[str]] = defaultdict(set)
    for owner, dist in dists.items():
        copies = [(_library_reference(each, dist), each) for each in dist.bundled]
        for reference, library in copies:
            libraries[reference].append((owner, library))
        edges[owner].update(dict(copies), map(_needed, dist.needs), _required(dist, dists))
        for user, needed in _library_edges(copies, dist):
            edges[user].add(needed)
        for each in dist.declared:
            declared[reference := _library_reference(each, dist)].append((owner, each))
            edges[owner].add(reference)
    components += (_library(*each) for each in sorted(libraries.items()))
    components += (_declared(key, declared[key]) for key in sorted(declared.keys() - libraries))
    components += map(_need, sorted({_text(n) for dist in dists.values() for n in dist.needs}))
    document = {
        "$schema": "http://cyclonedx.org/schema/bom-1.6.schema.json",
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": _metadata(report),
        "components": components,
        "dependencies": [
            {"ref": reference, "dependsOn": sorted(edges[reference] - {reference})}
            for reference in (each["bom-ref"] for each in components)
        ],
    }
    return json_without_commands(json.dumps(document, indent=2)) + "\n"


def _metadata(report: Report) -> dict[str, Any]:
    tool = {"type": "application", "name": "wheelguard", "version": __version__}
    return {
        "timestamp": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "tools": {"components": [tool]},
        "properties": _properties(
            ("verdict", report.verdict),
            ("complete", str(not is_incomplete(report)).lower()),
            *(("skipped", f"{each.file}: {each.reason}") for each in report.skipped),
        ),
    }


def _reference(dist: Distribution) -> str:
    qualifiers = {"file_name": _text(dist.wheel)} if dist.wheel else None
    return _purl("pypi", dist.name, _text(dist.version), qualifiers)


def _distribution(reference: str, dist: Distribution) -> dict[str, Any]:
    return _component(
        reference,
        dist.name,
        version=_text(dist.version),
        purl=reference,
        hashes=_hashes([dist.sha256]),
        properties=_properties(
            ("target", str(dist.target).lower()),
            ("platform", dist.platform),
            *((f"capability:{key}", value) for key, value in dist.capabilities.items()),
        ),
    )


def _required(dist: Distribution, dists: dict[str, Distribution]) -> Iterator[str]:
    """Yield the declared dependencies that the report has, in wheels for the same machine."""
    for reference, other in dists.items():
        if other.name in dist.requires:
            ours, theirs = wheel_labels.machines(dist), wheel_labels.machines(other)
            if ours & theirs or not (ours and theirs):
                yield reference


def _library_reference(release: Library | DeclaredComponent, dist: Distribution) -> str:
    """Identify a library's component. Copies of unknown versions may differ, so they stay apart."""
    generic = _purl("generic", release.name, release.version)
    parts = [generic, _recorded_purl(release), None if release.version else _text(dist.name)]
    return "|".join(filter(None, parts))


def _library(reference: str, copies: Sequence[tuple[str, Library]]) -> dict[str, Any]:
    """Describe a library, from the reference of the distribution that has each copy."""
    release = copies[0][1]
    files = (
        pair
        for owner, library in copies
        for pair in (
            ("distribution", owner),
            ("file", library.file),
            ("linkage", library.linkage),
            ("exported", str(library.exported).lower()),
            ("sha256", library.sha256),
        )
    )
    return _component(
        reference,
        release.name,
        version=release.version and _text(release.version),
        cpe=release.cpe and _text(release.cpe),
        purl=_recorded_purl(release) or _purl("generic", release.name, release.version),
        hashes=_hashes(each.sha256 for _, each in copies),
        licenses=_licenses(each.license for _, each in copies),
        properties=_properties(*files, ("end-of-life", release.end_of_life)),
    )


def _declared(reference: str, entries: Sequence[tuple[str, DeclaredComponent]]) -> dict[str, Any]:
    """Pass on a component of the wheels' own SBOMs."""
    entry = entries[0][1]
    return _component(
        reference,
        entry.name,
        version=entry.version and _text(entry.version),
        description="Listed by the distribution's own SBOM, and not seen in its files.",
        cpe=entry.cpe and _text(entry.cpe),
        purl=_recorded_purl(entry),
        licenses=_licenses([entry.license]),
        properties=_properties(*(("declared-by", owner) for owner in dict(entries))),
    )


def _library_edges(
    copies: Sequence[tuple[str, Library]], dist: Distribution
) -> Iterator[tuple[str, str]]:
    """Yield each vendored library with those that its file needs, or has linked statically."""
    vendored: dict[str, list[str]] = defaultdict(list)
    static: dict[str, list[str]] = defaultdict(list)
    for reference, library in copies:
        (vendored if library.linkage == "vendored" else static)[library.file].append(reference)
    for reference, library in copies:
        if library.linkage == "vendored":
            inside = (each for file in library.needs for each in vendored[file])
            outside = (_needed(name) for name in library.needs if name in dist.needs)
            yield from ((reference, each) for each in (*static[library.file], *inside, *outside))


def _needed(soname: str) -> str:
    return f"needed:{_text(soname)}"


def _need(soname: str) -> dict[str, Any]:
    """Describe a needed library. It has no version or purl, because those depend on the system."""
    return _component(
        _needed(soname),
        soname,
        description="Needed from outside the distribution, and not shipped in it.",
        properties=_properties(("linkage", "system")),
    )


def _component(reference: str, name: str, **fields: object) -> dict[str, Any]:
    known = {key: value for key, value in fields.items() if value}
    return {"type": "library", "bom-ref": reference, "name": _text(name), **known}


def _hashes(digests: Iterable[str | None]) -> list[dict[str, str]]:
    valid = (each for each in digests if re.fullmatch("[0-9a-f]{64}", each or ""))
    return [{"alg": "SHA-256", "content": each} for each in dict.fromkeys(valid) if each]


def _licenses(expressions: Iterable[str | None]) -> list[dict[str, Any]]:
    """Name a licence by its id, or else as an expression. Builds under two licences need both."""
    known = sorted({_text(each) for each in expressions if each})
    if not known:
        return []
    text = known[0] if len(known) == 1 else " AND ".join(f"({each})" for each in known)
    if spdx_id := fixup_id(text):
        return [{"license": {"id": spdx_id}}]
    if not licenses.is_valid(text):
        return [{"license": {"name": text}}]
    return [{"expression": text.replace("/", " OR ")}]


def _recorded_purl(library: Library | DeclaredComponent) -> str | None:
    """Return the purl from the wheel's own records, if it is valid."""
    try:
        PackageURL.from_string(library.purl or "")
    except ValueError:
        return None
    return library.purl and _text(library.purl)


def _purl(
    kind: str, name: str, version: str | None, qualifiers: dict[str, str] | None = None
) -> str:
    """Build a package URL. Slashes are replaced, because a slash would start a namespace."""
    name = _text(name).replace("/", "-").strip() or "unknown"
    version = version and _text(version).replace("/", "-")
    return str(PackageURL(kind, None, name, version, qualifiers))


def _properties(*pairs: tuple[str, str | None]) -> list[dict[str, str]]:
    return [
        {"name": f"wheelguard:{_text(name)}", "value": _text(text)}
        for name, text in pairs
        if text is not None
    ]


def _text(text: str) -> str:
    return clipped(one_line(text), _LONGEST) or "unknown"
