"""Write crossmq exits in Python: call serve() with the functions that the exit has."""

from .message import Chain, Fields, Kind, Message
from .server import Connection, Drop, Failure, Reject, Retry, Stop, serve

__all__ = ["Chain", "Connection", "Drop", "Failure", "Fields", "Kind", "Message", "Reject", "Retry", "Stop", "serve"]
