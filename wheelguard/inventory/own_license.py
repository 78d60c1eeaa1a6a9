"""Read the licence that a distribution's metadata states for the distribution itself."""

from __future__ import annotations

import email
import re
from email.message import Message

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.host import limits
from wheelguard.text import licenses

#: The field ``License`` may hold the texts of many licences, and the classifiers come after it.
_MOST_BYTES = 1 * limits.MB
_LONGEST_NAME = 100
_NAMES_NO_LICENSE = re.compile(
    r"(unknown|none|n/a)$|(see|copyright)\b|licen[cs]e(\.\w+)?$|copying|.*\.(txt|md|rst)$|.*://",
    re.IGNORECASE,
)
#: The classifiers that mean exactly one SPDX id. Most, such as "BSD License", leave that open.
_CLASSIFIER_IDS = {
    "MIT License": "MIT",
    "MIT No Attribution License (MIT-0)": "MIT-0",
    "ISC License (ISCL)": "ISC",
    "Boost Software License 1.0 (BSL-1.0)": "BSL-1.0",
    "Mozilla Public License 2.0 (MPL 2.0)": "MPL-2.0",
    "The Unlicense (Unlicense)": "Unlicense",
}


def own_license(dist: Dist, site: Site) -> str | None:
    """Return an SPDX expression, or else the licence's name as it is stated, or None."""
    headers = _read_headers(dist, site)
    if expression := headers.get("License-Expression", "").strip():
        return " ".join(expression.split())

    field = headers.get("License", "").strip()
    if "\n" not in field and field and licenses.is_valid(field):
        return field
    if _is_name(field):
        # Many projects repeat their classifier in the field.
        return _CLASSIFIER_IDS.get(field, field)
    classified = _classified_licenses(headers)
    if len(classified) == 1:
        return _CLASSIFIER_IDS.get(classified[0], classified[0])
    # Several classifiers do not say whether there is a choice, so they make no expression.
    return "; ".join(classified) or None


def _is_name(field: str) -> bool:
    """Tell whether the field is a licence's name, and not its text, a file or a placeholder."""
    if not field or "\n" in field or len(field) > _LONGEST_NAME:
        return False
    return _NAMES_NO_LICENSE.match(field) is None


def _classified_licenses(headers: Message) -> list[str]:
    names = []
    for classifier in headers.get_all("Classifier", []):
        parts = [part.strip() for part in classifier.split("::")]
        if parts[0] == "License" and parts[-1] not in ("License", "OSI Approved"):
            names.append(parts[-1])
    return list(dict.fromkeys(names))


def _read_headers(dist: Dist, site: Site) -> Message:
    if not dist.metadata_folder:
        return Message()
    for name in ("METADATA", "PKG-INFO"):
        path = site.resolve(f"{dist.metadata_folder}/{name}")
        if not site.exists(path):
            continue
        try:
            data = site.read_start(path, min(site.size(path), _MOST_BYTES))
        except OSError:
            continue
        text = data.decode(errors="replace").replace("\r\n", "\n")
        header_text, _, _description = text.partition("\n\n")  # a description is slow to parse
        return email.message_from_string(header_text)
    return Message()
