"""Licences and end-of-life days, as the sources that the signatures name give them."""

from datetime import date

import pytest

from wheelguard.inventory import releases
from wheelguard.inventory.signature import signatures

CHOICE = "Apache-2.0 OR GPL-2.0-or-later"


@pytest.mark.parametrize(
    ("library", "version", "expected"),
    [
        ("harfbuzz", "8.3.0", "MIT-Modern-Variant"),
        ("mbedtls", "2.0.0", "GPL-2.0-or-later"),
        ("mbedtls", "2.7.15", "Apache-2.0"),
        ("mbedtls", "2.7.16", CHOICE),
        ("mbedtls", "2.16.6", "Apache-2.0"),
        ("mbedtls", "2.16.7", CHOICE),
        ("mbedtls", "2.28.5", "Apache-2.0"),
        ("mbedtls", "2.28.6", CHOICE),
        ("mbedtls", "3.5.0", "Apache-2.0"),
        ("mbedtls", "3.5.1", CHOICE),
        ("mbedtls", None, None),
    ],
)
def test_the_licence_of_a_release(library, version, expected):
    assert releases.license_of(signatures()[library], version) == expected


def test_a_long_term_release_of_qt_ends_with_its_open_source_support():
    qt = signatures()["qt"]
    assert releases.end_of_life(qt, "5.15.2") == date(2020, 12, 8)
    assert releases.end_of_life(qt, "6.8.3") == date(2025, 4, 2)
