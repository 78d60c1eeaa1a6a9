"""The headers of installed metadata are read as the installers' parser reads them."""

import email

import pytest

from wheelguard.environment.metadata import parse_headers


@pytest.mark.parametrize(
    "middle",
    [
        "Requires-Dist: b; extra == 'c'  ",
        "NAME:\tsecond",
        "License: one\n  Requires-Dist: two\n\t\n three",
        "License: one\nnot indented: so the headers end",
        "License: one\nFrom here on\n more",
        "Summary: one\rVersion: 2",
        "Summary: one\x0cVersion: 2\u2028Version: 3",
        ": no name\n more",
        "Caf\xe9: no ASCII",
        "Empty:",
        "",
    ],
)
@pytest.mark.parametrize("start", ["", " indented\n"])
def test_odd_headers(start, middle):
    text = f"{start}Name: a\n{middle}\nRequires-Dist: last"
    expected = {}
    for name, value in email.message_from_string(text).items():
        expected.setdefault(name.lower(), []).append(value)
    assert parse_headers(text) == expected
