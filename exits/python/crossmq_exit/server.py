"""The exit's side of the protocol in exit.proto."""

import contextlib
import io
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial

from . import exit_pb2 as pb
from .message import Message
from .values import to_bytes, to_str

_PROGRESS = 0.01  # seconds between answers, which renew the deadline so that it bounds a message and not a batch


class _Verdict(Exception):
    """The text goes into logs and dead letters, so it should not quote the message."""

    action: pb.Action
    feedback = 0


class Drop(_Verdict):
    """Discards the message, which is counted. Only a message exit may."""

    action = pb.ACTION_DROP


class Reject(_Verdict):
    """Makes the message a dead letter with that feedback code (0 stands for 268), or refuses a connection."""

    action = pb.ACTION_REJECT

    def __init__(self, why: str, feedback: int = 0) -> None:
        super().__init__(why)
        self.feedback = feedback


class Retry(_Verdict):
    """Has the message offered again after a wait. Those behind it wait too."""

    action = pb.ACTION_RETRY


class Stop(_Verdict):
    """Stops the route. The message stays at the source."""

    action = pb.ACTION_STOP


@dataclass(frozen=True)
class Connection:
    """An application that has connected to a listener. identity is what an earlier exit of the chain named."""

    protocol: str = ""
    remote_address: str = ""
    user: str = ""
    password: str = field(default="", repr=False)
    client_id: str = ""
    certificate_subject: str = ""
    identity: str = ""


@dataclass(frozen=True)
class Failure:
    """A message that could not be delivered in so many attempts."""

    message: Message
    attempt: int
    cause: str


_Handler = Callable[[str, pb.Item, pb.Result], None]


def serve(
    *,
    start: Callable[[str], None] | None = None,
    end: Callable[[], None] | None = None,
    message: Callable[[Message], None] | None = None,
    send: Callable[[bytes], bytes] | None = None,
    receive: Callable[[bytes], bytes] | None = None,
    security: Callable[[Connection], str] | None = None,
    retry: Callable[[Failure], float | None] | None = None,
) -> None:
    """Answer the bridge that started this process, one call at a time, and return after the end call.

    start gets the data string. message changes its argument. send and receive return the bytes that go on. security
    returns an identity, or "" to leave it. retry returns the seconds to wait, or None to give up. A function refuses
    by raising Drop, Reject, Retry or Stop; any other exception rejects. An exit may see a message twice.
    """
    handlers: dict[int, _Handler] = {}
    if message:
        handlers[pb.KIND_MESSAGE] = partial(_edit, message)
    if send:
        handlers[pb.KIND_SEND] = partial(_transform, send)
    if receive:
        handlers[pb.KIND_RECEIVE] = partial(_transform, receive)
    if security:
        handlers[pb.KIND_SECURITY] = partial(_admit, security)
    if retry:
        handlers[pb.KIND_RETRY] = partial(_retry, retry)
    handlers[pb.KIND_START] = partial(_start, start, sum(1 << kind for kind in handlers))
    handlers[pb.KIND_END] = lambda *_: end() if end else None
    handlers[pb.KIND_PING] = lambda *_: None

    with _accept() as conn, conn.makefile("rb") as frames:
        call = pb.Call()
        while call.kind != pb.KIND_END:
            head = frames.read(4)
            size = int.from_bytes(head)
            if len(head) < 4 or len(frame := frames.read(size)) < size:
                sys.exit("lost the bridge")
            call = pb.Call.FromString(frame)
            _answer(conn, call, handlers[call.kind])


def _accept() -> socket.socket:
    if os.environ.get("CROSSMQ_EXIT") != "1":
        sys.exit(f"this is an exit, which crossmq starts; to try it: crossmq exit test {sys.executable} {sys.argv[0]}")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the bridge drains first, and then ends its exits
    threading.Thread(target=_end_with_bridge, daemon=True).start()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    path = os.path.join(os.environ["PLUGIN_UNIX_SOCKET_DIR"], "exit")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen(1)
        print(f"\n1|1|unix|{path}|crossmq", flush=True)
        return listener.accept()[0]


def _end_with_bridge() -> None:
    """The bridge holds the other end of standard input, so that even an exit that hangs ends with it."""
    with contextlib.suppress(OSError):
        while os.read(0, 1):
            pass
    os._exit(1)


def _answer(conn: socket.socket, call: pb.Call, handle: _Handler) -> None:
    route, answer, due = to_str(call.route), pb.Answer(id=call.id), time.monotonic() + _PROGRESS
    for item in call.items:
        result = answer.results.add()
        try:
            handle(route, item, result)
            result.action = pb.ACTION_PASS
        except _Verdict as verdict:
            result.action, result.feedback, result.text = verdict.action, verdict.feedback, to_bytes(str(verdict))
            if isinstance(verdict, Retry | Stop):
                break
        except Exception as error:
            # An exception's text often quotes the data, of which the start call has none.
            text = f"{type(error).__name__}: {error}" if call.kind == pb.KIND_START else type(error).__name__
            print(text, "at", *traceback.format_tb(error.__traceback__)[2:], file=sys.stderr)
            result.action, result.text = pb.ACTION_REJECT, to_bytes(text)
        if result.suppress_exit:
            break
        if time.monotonic() >= due:
            _send(conn, answer)
            answer, due = pb.Answer(id=call.id), time.monotonic() + _PROGRESS
    if answer.results:
        _send(conn, answer)


def _send(conn: socket.socket, answer: pb.Answer) -> None:
    frame = answer.SerializeToString()
    conn.sendall(len(frame).to_bytes(4) + frame)


def _start(start: Callable[[str], None] | None, kinds: int, _route: str, item: pb.Item, result: pb.Result) -> None:
    result.kinds = kinds
    if start:
        start(to_str(item.data))


def _data(item: pb.Item) -> bytes | None:
    return item.data or (b"" if item.HasField("data") else None)


def _edit(edit: Callable[[Message], object], route: str, item: pb.Item, result: pb.Result) -> None:
    data = _data(item)
    m = Message(route, data, item.message)
    try:
        returned = edit(m)
    finally:
        if m.send_to or m.chain or m.suppress_exit:
            result.MergeFrom(
                pb.Result(address=to_bytes(m.send_to), chain=pb.Chain.Name(m.chain), suppress_exit=m.suppress_exit)
            )
    if returned is not None and returned is not m:
        raise Stop("a message function must change its argument or raise a verdict, and not return either")
    if (form := m.changed_form()) is not None:
        result.message = form
    if m.data is None:
        result.null_data = data is not None
    elif m.data != data:
        result.data = m.data


def _transform(transform: Callable[[bytes], bytes], _route: str, item: pb.Item, result: pb.Result) -> None:
    data = item.data
    if (made := transform(data)) != data:
        result.data = made


def _admit(admit: Callable[[Connection], str], _route: str, item: pb.Item, result: pb.Result) -> None:
    connection = Connection(*(to_str(getattr(item.connection, f.name)) for f in fields(Connection)))
    result.identity = to_bytes(admit(connection))


def _retry(decide: Callable[[Failure], float | None], route: str, item: pb.Item, result: pb.Result) -> None:
    seconds = decide(Failure(Message(route, _data(item), item.message), item.attempt, to_str(item.cause)))
    if seconds is None:
        raise Drop
    result.after_nanoseconds = round(seconds * 1e9)
