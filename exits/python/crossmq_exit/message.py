"""A message as an exit sees it. Its fields are decoded only when they are asked for."""

from collections.abc import Iterator, MutableMapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from . import binary_pb2 as pb
from . import exit_pb2
from .values import read, to_bytes, to_str, write

if TYPE_CHECKING:
    from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

_UTF8 = 1208


class Kind(IntEnum):
    """A body's JMS class."""

    NONE = pb.KIND_NONE
    TEXT = pb.KIND_TEXT
    BYTES = pb.KIND_BYTES
    MAP = pb.KIND_MAP
    STREAM = pb.KIND_STREAM
    OBJECT = pb.KIND_OBJECT


class Chain(IntEnum):
    """Which messages the later exits of a chain see."""

    DEFAULT = exit_pb2.CHAIN_DEFAULT  # those that pass
    CONTINUE = exit_pb2.CHAIN_CONTINUE  # this one though it is dropped or rejected, which they cannot undo
    SUPPRESS = exit_pb2.CHAIN_SUPPRESS  # not this one


class Fields(MutableMapping[str, Any]):
    """Ordered fields. Where a name repeats, reading gives the first, and setting or deleting affects them all."""

    def __init__(self, fields: "RepeatedCompositeFieldContainer[pb.Value]") -> None:
        self._fields = fields

    def _named(self, name: str) -> list[pb.Value]:
        wanted = to_bytes(name)
        return [field for field in self._fields[:] if field.name == wanted]

    def get_all(self, name: str) -> list[Any]:
        return [read(field) for field in self._named(name)]

    def add(self, name: str, value: Any) -> None:
        """Add a field, even if its name is there already."""
        write(self._fields.add(name=to_bytes(name)), value)

    def __getitem__(self, name: str) -> Any:
        if named := self._named(name):
            return read(named[0])
        raise KeyError(name)

    def __setitem__(self, name: str, value: Any) -> None:
        named = self._named(name)
        for field in named:
            field.CopyFrom(pb.Value(name=field.name))
            write(field, value)
        if not named:
            self.add(name, value)

    def __delitem__(self, name: str) -> None:
        wanted = to_bytes(name)
        places = [i for i, field in enumerate(self._fields) if field.name == wanted]
        if not places:
            raise KeyError(name)
        for i in reversed(places):
            del self._fields[i]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(to_str(field.name) for field in self._fields))

    def __len__(self) -> int:
        return len({field.name for field in self._fields})


class Message:
    """A message, with what an exit may say about it. Message() is an empty one, for tests."""

    __slots__ = ("_decoded", "_form", "_value", "chain", "data", "route", "send_to", "suppress_exit")

    def __init__(self, route: str = "test", data: bytes | None = None, form: bytes = b"\x08\x01") -> None:
        self.route = route
        self.data = data
        """A text, bytes or serialized object body, as it is. Text without data is null."""
        self.send_to = ""
        """If set, replaces the address on each of the route's targets."""
        self.chain = Chain.DEFAULT
        self.suppress_exit = False
        """Asks not to be called again for this route until the bridge restarts."""
        self._form = form
        self._decoded: pb.Message | None = None
        self._value: list[Any] = []  # the body's value once it is handed out, since it may be changed in place

    @property
    def proto(self) -> pb.Message:
        """The message in its published schema, without data. Set ccsid, encoding and kind here."""
        if self._decoded is None:
            self._decoded = pb.Message.FromString(self._form)
        return self._decoded

    @property
    def headers(self) -> Fields:
        return Fields(self.proto.headers)

    @property
    def properties(self) -> Fields:
        return Fields(self.proto.properties)

    @property
    def address(self) -> str:
        """The queue or topic that the message was read from."""
        return to_str(self.proto.address)

    @property
    def kind(self) -> Kind:
        return Kind(self.proto.kind)

    @property
    def key(self) -> bytes | None:
        return self.proto.key if self.proto.HasField("key") else None

    @key.setter
    def key(self, key: bytes | None) -> None:
        if key is None:
            self.proto.ClearField("key")
        else:
            self.proto.key = key

    @property
    def body(self) -> Any:
        """The body as a str, bytes, dict, list, other value or None. Setting it also sets the kind.

        Text in a character set other than UTF-8 raises ValueError: decode data by proto.ccsid.
        """
        proto = self.proto
        if proto.HasField("value"):
            if not self._value:
                self._value.append(read(proto.value))
            return self._value[0]
        if proto.kind != pb.KIND_TEXT or self.data is None:
            return self.data
        if proto.ccsid not in (0, _UTF8):
            raise ValueError(f"the text is in CCSID {proto.ccsid}")
        return to_str(self.data)

    @body.setter
    def body(self, body: Any) -> None:
        proto, self.data, self._value = self.proto, None, []
        proto.ClearField("value")
        if body is None:
            proto.kind, proto.ccsid, proto.encoding = pb.KIND_NONE, 0, 0
        elif type(body) is str:
            proto.kind, self.data = pb.KIND_TEXT, to_bytes(body)
            if proto.ccsid != _UTF8:
                proto.ccsid = 0
        elif type(body) in (bytes, bytearray):
            proto.kind, self.data = pb.KIND_BYTES, bytes(body)
        else:
            write(proto.value, body)
            kinds = {pb.TYPE_MAP: pb.KIND_MAP, pb.TYPE_LIST: pb.KIND_STREAM}
            proto.kind, self._value = kinds.get(proto.value.type, pb.KIND_OBJECT), [body]

    def changed_form(self) -> bytes | None:
        """The binary form without data, if it differs from what came."""
        if self._decoded is None:
            return None
        if self._value:
            self._decoded.ClearField("value")
            write(self._decoded.value, self._value[0])
        form = self._decoded.SerializeToString()
        return None if form == self._form else form
