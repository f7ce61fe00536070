"""Typed values. Each behaves as the Python type that it extends, and keeps its own type when it is written back.

None, bool, int, float, str, bytes, uuid.UUID, list and dict stand for null, boolean, long, double, string, bytes,
uuid, list and map.
"""

import struct
import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import binary_pb2 as pb


class Byte(int): ...


class Short(int): ...


class Int(int): ...


class UByte(int): ...


class UShort(int): ...


class UInt(int): ...


class ULong(int): ...


class Char(int):
    """A code point."""


class Timestamp(int):
    """Unix milliseconds."""


class Float(float):
    """32 bits."""


class Symbol(str): ...


class Decimal(bytes):
    """IEEE 754 BID, big-endian: 4, 8 or 16 bytes."""


class Array(list[Any]):
    """Items that are all of the type named element, such as "int"."""

    def __init__(self, element: str, items: Iterable[Any] = ()) -> None:
        super().__init__(items)
        self.element = element


class Described(NamedTuple):
    descriptor: Any
    value: Any


_WHOLE: dict[int, type[int]] = {
    pb.TYPE_BOOLEAN: bool,
    pb.TYPE_BYTE: Byte,
    pb.TYPE_SHORT: Short,
    pb.TYPE_INT: Int,
    pb.TYPE_LONG: int,
    pb.TYPE_UBYTE: UByte,
    pb.TYPE_USHORT: UShort,
    pb.TYPE_UINT: UInt,
    pb.TYPE_CHAR: Char,
    pb.TYPE_TIMESTAMP: Timestamp,
}
_WHOLE_TYPES: dict[type, Any] = {cls: number for number, cls in _WHOLE.items()}
_DECIMALS = {4: pb.TYPE_DECIMAL32, 8: pb.TYPE_DECIMAL64, 16: pb.TYPE_DECIMAL128}


def to_str(data: bytes) -> str:
    """Decode UTF-8 so that to_bytes restores even invalid bytes."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read(v: pb.Value) -> Any:
    """Return the Python form of a value."""
    if whole := _WHOLE.get(v.type):
        return whole(v.number)
    match v.type:
        case pb.TYPE_STRING:
            return to_str(v.data)
        case pb.TYPE_BYTES:
            return v.data
        case pb.TYPE_ABSENT | pb.TYPE_NULL:
            return None
        case pb.TYPE_ULONG:
            return ULong(v.number % 2**64)
        case pb.TYPE_DOUBLE:
            return struct.unpack("<d", struct.pack("<q", v.number))[0]
        case pb.TYPE_FLOAT:
            return Float(struct.unpack("<f", struct.pack("<I", v.number))[0])
        case pb.TYPE_SYMBOL:
            return Symbol(to_str(v.data))
        case pb.TYPE_UUID:
            return uuid.UUID(bytes=v.data)
        case pb.TYPE_DECIMAL32 | pb.TYPE_DECIMAL64 | pb.TYPE_DECIMAL128:
            return Decimal(v.data)
    return _compound(v, [read(item) for item in v.items])


def _compound(v: pb.Value, items: list[Any]) -> Any:
    match v.type:
        case pb.TYPE_LIST:
            return items
        case pb.TYPE_ARRAY:
            return Array(pb.Type.Name(v.number).removeprefix("TYPE_").lower(), items)
        case pb.TYPE_DESCRIBED:
            return Described(*items)
        case pb.TYPE_MAP:
            entries = dict(zip(items[::2], items[1::2], strict=True))
            if 2 * len(entries) != len(items):
                raise ValueError("a map has keys that a dict cannot tell apart")
            return entries
    raise ValueError(f"unknown type {v.type}")


def write(v: pb.Value, value: Any) -> None:
    """Fill in a value that is empty but for its name."""
    if whole := _WHOLE_TYPES.get(type(value)):
        v.type, v.number = whole, int(value)
        return
    items: Iterable[Any] = ()
    match value:
        case str():
            v.type, v.data = pb.TYPE_SYMBOL if isinstance(value, Symbol) else pb.TYPE_STRING, to_bytes(value)
        case None:
            v.type = pb.TYPE_NULL
        case ULong():
            v.type, v.number = pb.TYPE_ULONG, struct.unpack("<q", struct.pack("<Q", value))[0]
        case int():
            v.type, v.number = pb.TYPE_LONG, value
        case Float():
            v.type, v.number = pb.TYPE_FLOAT, struct.unpack("<I", struct.pack("<f", value))[0]
        case float():
            v.type, v.number = pb.TYPE_DOUBLE, struct.unpack("<q", struct.pack("<d", value))[0]
        case Decimal():
            v.type, v.data = _DECIMALS[len(value)], bytes(value)
        case bytes() | bytearray():
            v.type, v.data = pb.TYPE_BYTES, bytes(value)
        case uuid.UUID():
            v.type, v.data = pb.TYPE_UUID, value.bytes
        case Described():
            v.type, items = pb.TYPE_DESCRIBED, value
        case Array():
            v.type, v.number, items = pb.TYPE_ARRAY, pb.Type.Value("TYPE_" + value.element.upper()), value
        case list():
            v.type, items = pb.TYPE_LIST, value
        case dict():
            v.type, items = pb.TYPE_MAP, (part for entry in value.items() for part in entry)
        case _:
            raise TypeError(f"a message cannot hold a {type(value).__name__}")
    for item in items:
        write(v.items.add(), item)
