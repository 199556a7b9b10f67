"""Finds ports for the servers that tests start."""

import socket
from collections import deque

_reserved = deque()


def free_port():
    """Its socket stays bound, with no listener, so the system gives it to no other test."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    _reserved.append(reserved)
    if len(_reserved) > 50:
        _reserved.popleft().close()
    return reserved.getsockname()[1]
