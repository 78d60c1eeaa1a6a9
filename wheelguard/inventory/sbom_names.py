"""Compare the names and versions in an SBOM with those that the files show.

Projects and packagers spell one library in many ways, so names are compared as keys: ``libFoo-2``
and ``foo2`` have the same key.
"""

from __future__ import annotations

import re

from wheelguard.inventory.bundled_copy import BundledCopy
from wheelguard.inventory.embedded_sboms import SbomComponent
from wheelguard.inventory.signature import Signature, stem

_RELEASE = r"(\d{1,9}(?:\.\d{1,9})*[a-z]{0,2})"
_UPSTREAM_VERSION = re.compile(f"v?{_RELEASE}", re.ASCII)
#: An epoch, the release, and the distribution's own suffixes. Debian marks a downgrade "really".
_PACKAGE_VERSION = re.compile(
    rf"(?:\d+:)?(?:.*really)?{_RELEASE}(?:[.+~](?:dfsg|ds)[\w.+]*)?(?:-[\w.+~]+)?", re.ASCII
)
#: Fedora numbers a build of a pre-release 0.N.
_PRE_RELEASE = re.compile(r".*-0\.\d")
#: What Linux distributions add to a library's name, as in ``krb5-libs`` and ``libssl3t64``.
_PACKAGE_SUFFIX = re.compile(r"-(libs?|openmp|threads|serial)$|t64$")
_SONAME_MAJOR = re.compile(r"\.so\.(\d+)")
_PUNCTUATION = re.compile(r"[^a-z0-9+]")


def release_of(component: SbomComponent) -> str | None:
    """Return the library's own version: ``2.1.26`` for the package ``2.1.26-24.el7_9``."""
    version = component.version or ""
    if not component.is_system_package:
        match = _UPSTREAM_VERSION.fullmatch(version)
    elif _PRE_RELEASE.match(version):
        return None
    else:
        match = _PACKAGE_VERSION.fullmatch(version)
    return match[1] if match else None


def is_same_release(first: str | None, second: str | None) -> bool:
    """Tell whether two versions are known and equal. ``1.3`` is the same release as ``1.3.0``."""
    if not first or not second:
        return False
    return first.removesuffix(".0") == second.removesuffix(".0")


def names_library(component: SbomComponent, signature: Signature) -> bool:
    """Tell whether a component is a known library, or a package of that library."""
    # In other ecosystems, such as PyPI, a package of the same name is a binding.
    if not component.is_upstream and not component.is_system_package:
        return False
    return not component_keys(component).isdisjoint(_library_keys(signature))


def component_keys(component: SbomComponent) -> set[str]:
    """Return the keys of a component's name. Slashes may divide that name into several."""
    keys = set()
    for name in component.name.split("/"):
        keys.add(_key(_PACKAGE_SUFFIX.sub("", name.strip())))
    return keys


def copy_keys(copy: BundledCopy) -> set[str]:
    """Return the keys of the names that a component may have for a copy."""
    signature = copy.signature
    if not copy.is_vendored:
        return _library_keys(signature) if signature else set()

    name = stem(copy.file.name)
    # Debian names a package after the soname: libsasl2-2, libgomp1.
    major = _SONAME_MAJOR.search(copy.file.native.soname or copy.file.name)
    soname_key = _key(name + major[1]) if major else _key(name)
    # With mixed releases, the file may belong to another project than its signature says.
    if signature is None or signature.mixed_releases:
        return {soname_key, _key(name)}
    return {soname_key, *_library_keys(signature)}


def _library_keys(signature: Signature) -> set[str]:
    return {_key(name) for name in (signature.name, *signature.packages)}


def _key(name: str) -> str:
    """Return a name without what projects and packagers spell differently."""
    return _PUNCTUATION.sub("", name.lower()).removeprefix("lib")
