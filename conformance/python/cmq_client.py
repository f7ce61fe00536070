"""A small client of crossmq's native protocol, written from docs/protocol.md alone.

cmq_client.py PORT send ADDRESS [CHANNEL]   sends the JSON lines on standard input: {"text", "properties"}
cmq_client.py PORT receive ADDRESS COUNT    prints that many messages in the same form
"""

import json
import re
import socket
import struct
import sys
import threading
import zlib
from collections.abc import Iterator
from typing import Any
from xml.sax.saxutils import escape, unescape

HELLO, WELCOME, BYE, PING, PONG, OPEN, OPENED, CLOSE, DATA, SEGMENT, COMMIT, SETTLE, CREDIT = range(1, 14)
RECEIVE, ACCEPTED, COMPRESSED, ALIKE = 1, 1, 1, 16
MAX_PAYLOAD, MAX_UNANSWERED_BYTES = 131_072, 8_388_608
CONVERSATION = 1

Message = dict[str, Any]


def text(value: str) -> bytes:
    raw = value.encode()
    return struct.pack(">H", len(raw)) + raw


def to_mq(message: Message) -> bytes:
    elements = "".join(
        f"<{name} dt='i4'>{value}</{name}>" if isinstance(value, int) else f"<{name}>{escape(value)}</{name}>"
        for name, value in message.get("properties", {}).items()
    )
    folder = f"<usr>{elements}</usr>".encode()
    folder += b" " * (-len(folder) % 4)
    md = struct.pack(">4s7i8s2i", b"MD  ", 2, 0, 8, -1, 0, 273, 1208, b"MQHRF2  ", 4, 1)
    md += bytes(52) + b" " * 108 + bytes(32) + b" " * 32 + bytes(4) + b" " * 48
    md += bytes(24) + struct.pack(">4i", 1, 0, 0, -1)
    rfh2 = struct.pack(">4s4i8s3i", b"RFH ", 2, 40 + len(folder), 273, 1208, b"MQSTR   ", 0, 1208, len(folder))
    return md + rfh2 + folder + str(message["text"]).encode()


def from_mq(data: bytes) -> tuple[dict[str, Any], int]:
    """Returns the properties of a big-endian UTF-8 message, and where its body starts."""
    at = 364 if data[7] == 2 else 324
    properties: dict[str, Any] = {}
    if data[32:40] != b"MQHRF2  ":
        return properties, at
    end = at + struct.unpack_from(">i", data, at + 8)[0]
    at += 36
    while at < end:
        (length,) = struct.unpack_from(">i", data, at)
        folder = data[at + 4 : at + 4 + length].decode()
        at += 4 + length
        if folder.startswith("<usr>"):
            for name, kind, value in re.findall(r"""<(\w+)(?: dt=['"](\w+)['"])?>([^<]*)</\1>""", folder):
                properties[name] = int(value) if kind.startswith("i") else unescape(value)
    return properties, end


class Connection:
    """One connection with one conversation, compressed with zlib."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.stream = self.socket.makefile("rb")
        self.writing = threading.Lock()
        self.done = threading.Event()
        terms = struct.pack(">4sHIIIHB", b"CMQ ", 1, 104_857_600, 15_000, 999_999_999, 1, 1)
        self.write(HELLO, terms + text("") + text(""))
        heartbeat = struct.unpack_from(">I", self.expect(WELCOME), 10)[0]
        threading.Thread(target=self.beat, args=(heartbeat / 1000,), daemon=True).start()

    def beat(self, seconds: float) -> None:
        while not self.done.wait(seconds):
            self.write(PING, bytes(8))

    def write(self, kind: int, payload: bytes) -> None:
        flags = 0
        if kind in (DATA, SEGMENT) and len(packed := zlib.compress(payload)) < len(payload):
            flags, payload = COMPRESSED, packed
        head = struct.pack(">IBBH", len(payload), kind, flags, CONVERSATION if kind > PONG else 0)
        with self.writing:
            self.socket.sendall(head + struct.pack(">I", zlib.crc32(head + payload)) + payload)

    def expect(self, wanted: int) -> bytes:
        while True:
            head = self.stream.read(12)
            length, kind, flags, _, checksum = struct.unpack(">IBBHI", head)
            payload = self.stream.read(min(length, MAX_PAYLOAD))
            if zlib.crc32(head[:8] + payload) != checksum:
                raise ConnectionError("a frame is damaged")
            if flags & COMPRESSED:
                payload = zlib.decompress(payload)
            if kind == wanted:
                return payload
            if kind in (BYE, CLOSE):
                raise ConnectionError(f"code {int.from_bytes(payload[:2], 'big')}: {payload[4:].decode()}")

    def open(self, mode: int, window: int, address: str, name: str) -> tuple[int, int]:
        """Returns the window that is granted, and the last number answered."""
        self.write(OPEN, struct.pack(">BIQQ", mode, window, 0, 0) + text(address) + text(name))
        granted, _, answered = struct.unpack_from(">IQQ", self.expect(OPENED))
        return granted, answered

    def close(self) -> None:
        self.write(CLOSE, bytes(4))
        self.expect(CLOSE)
        self.done.set()
        self.write(BYE, bytes(4))

    def send(self, address: str, channel: str, messages: list[Message]) -> int:
        """Sends the messages that the channel does not have yet, and returns how many."""
        window, answered = self.open(0, 50, address, channel)
        unanswered: dict[int, int] = {}
        for number, message in enumerate(messages[answered:], answered + 1):
            while len(unanswered) >= window or sum(unanswered.values()) >= MAX_UNANSWERED_BYTES:
                self.await_answer(unanswered)
            data = to_mq(message)
            payload = struct.pack(">QBI", number, 0, len(data)) + data
            for at in range(0, len(payload), MAX_PAYLOAD):
                self.write(SEGMENT if at else DATA, payload[at : at + MAX_PAYLOAD])
            unanswered[number] = len(data)
        while unanswered:
            self.await_answer(unanswered)
        return len(messages[answered:])

    def await_answer(self, unanswered: dict[int, int]) -> None:
        payload = self.expect(SETTLE)
        first, last, verdict, reason = struct.unpack_from(">QQBI", payload)
        if verdict != ACCEPTED:
            raise ConnectionError(f"message {first} is refused with reason {reason}: {payload[23:].decode()}")
        for number in [n for n in unanswered if first <= n <= last]:
            del unanswered[number]

    def receive(self, address: str, count: int) -> Iterator[Message]:
        self.open(RECEIVE, 0, address, "")
        self.write(CREDIT, struct.pack(">II", count, 1 << 20))
        properties: dict[str, Any] = {}
        while count > 0:
            payload = self.expect(DATA)
            number, at, size = int.from_bytes(payload[:8], "big"), 8, 0
            while at < len(payload):
                flags, data, at = self.record(payload, at)
                body = 0
                if not flags & ALIKE:
                    properties, body = from_mq(data)
                yield {"properties": properties, "text": data[body:].decode()}
                number, count, size = number + 1, count - 1, size + len(data)
            self.write(SETTLE, struct.pack(">QQBI", 1, number - 1, ACCEPTED, 0) + text(""))
            self.write(CREDIT, struct.pack(">II", 0, size))

    def record(self, payload: bytes, at: int) -> tuple[int, bytes, int]:
        """Returns a record's flags and data, and where the next one starts."""
        flags, at = payload[at], at + 1
        for flag in (1, 2):
            if flags & flag:
                at += 2 + struct.unpack_from(">H", payload, at)[0]
        at += (8 if flags & 4 else 0) + (4 if flags & 8 else 0)
        (length,) = struct.unpack_from(">I", payload, at)
        data = payload[at + 4 : at + 4 + length]
        while len(data) < length:
            data += self.expect(SEGMENT)
        return flags, data, at + 4 + length


def main(port: str, action: str, address: str, last: str = "") -> None:
    connection = Connection(int(port))
    if action == "send":
        print(connection.send(address, last, [json.loads(line) for line in sys.stdin]), "sent")
    else:
        for message in connection.receive(address, int(last)):
            print(json.dumps(message, ensure_ascii=False, separators=(",", ":")))
    connection.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
