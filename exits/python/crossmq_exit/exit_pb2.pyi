from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KIND_UNSPECIFIED: _ClassVar[Kind]
    KIND_START: _ClassVar[Kind]
    KIND_END: _ClassVar[Kind]
    KIND_PING: _ClassVar[Kind]
    KIND_MESSAGE: _ClassVar[Kind]
    KIND_SEND: _ClassVar[Kind]
    KIND_RECEIVE: _ClassVar[Kind]
    KIND_SECURITY: _ClassVar[Kind]
    KIND_RETRY: _ClassVar[Kind]

class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ACTION_UNSPECIFIED: _ClassVar[Action]
    ACTION_PASS: _ClassVar[Action]
    ACTION_DROP: _ClassVar[Action]
    ACTION_REJECT: _ClassVar[Action]
    ACTION_RETRY: _ClassVar[Action]
    ACTION_STOP: _ClassVar[Action]

class Chain(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CHAIN_DEFAULT: _ClassVar[Chain]
    CHAIN_CONTINUE: _ClassVar[Chain]
    CHAIN_SUPPRESS: _ClassVar[Chain]
KIND_UNSPECIFIED: Kind
KIND_START: Kind
KIND_END: Kind
KIND_PING: Kind
KIND_MESSAGE: Kind
KIND_SEND: Kind
KIND_RECEIVE: Kind
KIND_SECURITY: Kind
KIND_RETRY: Kind
ACTION_UNSPECIFIED: Action
ACTION_PASS: Action
ACTION_DROP: Action
ACTION_REJECT: Action
ACTION_RETRY: Action
ACTION_STOP: Action
CHAIN_DEFAULT: Chain
CHAIN_CONTINUE: Chain
CHAIN_SUPPRESS: Chain

class Call(_message.Message):
    __slots__ = ("id", "kind", "route", "items")
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    id: int
    kind: Kind
    route: bytes
    items: _containers.RepeatedCompositeFieldContainer[Item]
    def __init__(self, id: _Optional[int] = ..., kind: _Optional[_Union[Kind, str]] = ..., route: _Optional[bytes] = ..., items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ...) -> None: ...

class Item(_message.Message):
    __slots__ = ("message", "data", "connection", "attempt", "cause")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    message: bytes
    data: bytes
    connection: Connection
    attempt: int
    cause: bytes
    def __init__(self, message: _Optional[bytes] = ..., data: _Optional[bytes] = ..., connection: _Optional[_Union[Connection, _Mapping]] = ..., attempt: _Optional[int] = ..., cause: _Optional[bytes] = ...) -> None: ...

class Connection(_message.Message):
    __slots__ = ("protocol", "remote_address", "user", "password", "client_id", "certificate_subject", "identity")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    REMOTE_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    PASSWORD_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_SUBJECT_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    protocol: bytes
    remote_address: bytes
    user: bytes
    password: bytes
    client_id: bytes
    certificate_subject: bytes
    identity: bytes
    def __init__(self, protocol: _Optional[bytes] = ..., remote_address: _Optional[bytes] = ..., user: _Optional[bytes] = ..., password: _Optional[bytes] = ..., client_id: _Optional[bytes] = ..., certificate_subject: _Optional[bytes] = ..., identity: _Optional[bytes] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("id", "results")
    ID_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    id: int
    results: _containers.RepeatedCompositeFieldContainer[Result]
    def __init__(self, id: _Optional[int] = ..., results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("action", "message", "data", "null_data", "address", "feedback", "text", "chain", "suppress_exit", "identity", "after_nanoseconds", "kinds")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    NULL_DATA_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    FEEDBACK_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    CHAIN_FIELD_NUMBER: _ClassVar[int]
    SUPPRESS_EXIT_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    AFTER_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    KINDS_FIELD_NUMBER: _ClassVar[int]
    action: Action
    message: bytes
    data: bytes
    null_data: bool
    address: bytes
    feedback: int
    text: bytes
    chain: Chain
    suppress_exit: bool
    identity: bytes
    after_nanoseconds: int
    kinds: int
    def __init__(self, action: _Optional[_Union[Action, str]] = ..., message: _Optional[bytes] = ..., data: _Optional[bytes] = ..., null_data: _Optional[bool] = ..., address: _Optional[bytes] = ..., feedback: _Optional[int] = ..., text: _Optional[bytes] = ..., chain: _Optional[_Union[Chain, str]] = ..., suppress_exit: _Optional[bool] = ..., identity: _Optional[bytes] = ..., after_nanoseconds: _Optional[int] = ..., kinds: _Optional[int] = ...) -> None: ...
