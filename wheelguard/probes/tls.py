"""A TLS handshake in memory, with the standard library's OpenSSL. It needs no certificate."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ssl import SSLContext

PACKAGES = ("ssl",)

#: How many turns each side needs for a handshake of TLS 1.2.
_TURNS = 3


def _anonymous_context(protocol: int) -> SSLContext:
    import ssl

    context = ssl.SSLContext(protocol)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    try:
        context.maximum_version = ssl.TLSVersion.TLSv1_2  # TLS 1.3 has no anonymous ciphers
        context.set_ciphers("AECDH+AES:@SECLEVEL=0")
    except (ssl.SSLError, ValueError) as error:
        raise NotImplementedError("this OpenSSL has no anonymous ciphers") from error
    return context


def handshake() -> tuple[object, object]:
    import contextlib
    import ssl

    to_server = ssl.MemoryBIO()
    to_client = ssl.MemoryBIO()
    client_context = _anonymous_context(ssl.PROTOCOL_TLS_CLIENT)
    client = client_context.wrap_bio(incoming=to_client, outgoing=to_server)
    server_context = _anonymous_context(ssl.PROTOCOL_TLS_SERVER)
    server = server_context.wrap_bio(incoming=to_server, outgoing=to_client, server_side=True)

    for _ in range(_TURNS):
        for side in (client, server):
            with contextlib.suppress(ssl.SSLWantReadError):  # it is the other side's turn
                side.do_handshake()
    client.write(b"message")
    return server.read(), b"message"


CALL_PROBES = {"ssl.handshake": handshake}
