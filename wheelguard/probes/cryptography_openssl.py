"""cryptography's OpenSSL."""

from __future__ import annotations

PACKAGES = ("cryptography",)


def encrypt() -> tuple[object, object]:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    # This is test case 2 of the GCM specification: the key, the nonce and the text are zeros.
    cipher = AESGCM(bytes(16))
    nonce = bytes(12)
    text = bytes(16)
    sealed = cipher.encrypt(nonce, text, None)
    opened = cipher.decrypt(nonce, sealed, None)
    return (sealed[:4].hex(), opened), ("0388dace", text)


CALL_PROBES = {"cryptography.encrypt": encrypt}
