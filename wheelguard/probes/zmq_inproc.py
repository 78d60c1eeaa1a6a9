"""PyZMQ's libzmq, between two sockets of this process."""

from __future__ import annotations

PACKAGES = ("zmq",)


def send() -> tuple[object, object]:
    import zmq

    with zmq.Context() as context, context.socket(zmq.PAIR) as sender:
        sender.bind("inproc://probe")
        with context.socket(zmq.PAIR) as receiver:
            receiver.connect("inproc://probe")
            sender.send(b"message")
            return receiver.recv(), b"message"


CALL_PROBES = {"zmq.send": send}
