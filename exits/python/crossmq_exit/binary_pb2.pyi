from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KIND_NONE: _ClassVar[Kind]
    KIND_TEXT: _ClassVar[Kind]
    KIND_BYTES: _ClassVar[Kind]
    KIND_MAP: _ClassVar[Kind]
    KIND_STREAM: _ClassVar[Kind]
    KIND_OBJECT: _ClassVar[Kind]

class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TYPE_ABSENT: _ClassVar[Type]
    TYPE_NULL: _ClassVar[Type]
    TYPE_BOOLEAN: _ClassVar[Type]
    TYPE_BYTE: _ClassVar[Type]
    TYPE_SHORT: _ClassVar[Type]
    TYPE_INT: _ClassVar[Type]
    TYPE_LONG: _ClassVar[Type]
    TYPE_UBYTE: _ClassVar[Type]
    TYPE_USHORT: _ClassVar[Type]
    TYPE_UINT: _ClassVar[Type]
    TYPE_ULONG: _ClassVar[Type]
    TYPE_FLOAT: _ClassVar[Type]
    TYPE_DOUBLE: _ClassVar[Type]
    TYPE_DECIMAL32: _ClassVar[Type]
    TYPE_DECIMAL64: _ClassVar[Type]
    TYPE_DECIMAL128: _ClassVar[Type]
    TYPE_CHAR: _ClassVar[Type]
    TYPE_TIMESTAMP: _ClassVar[Type]
    TYPE_UUID: _ClassVar[Type]
    TYPE_BYTES: _ClassVar[Type]
    TYPE_STRING: _ClassVar[Type]
    TYPE_SYMBOL: _ClassVar[Type]
    TYPE_LIST: _ClassVar[Type]
    TYPE_MAP: _ClassVar[Type]
    TYPE_ARRAY: _ClassVar[Type]
    TYPE_DESCRIBED: _ClassVar[Type]
KIND_NONE: Kind
KIND_TEXT: Kind
KIND_BYTES: Kind
KIND_MAP: Kind
KIND_STREAM: Kind
KIND_OBJECT: Kind
TYPE_ABSENT: Type
TYPE_NULL: Type
TYPE_BOOLEAN: Type
TYPE_BYTE: Type
TYPE_SHORT: Type
TYPE_INT: Type
TYPE_LONG: Type
TYPE_UBYTE: Type
TYPE_USHORT: Type
TYPE_UINT: Type
TYPE_ULONG: Type
TYPE_FLOAT: Type
TYPE_DOUBLE: Type
TYPE_DECIMAL32: Type
TYPE_DECIMAL64: Type
TYPE_DECIMAL128: Type
TYPE_CHAR: Type
TYPE_TIMESTAMP: Type
TYPE_UUID: Type
TYPE_BYTES: Type
TYPE_STRING: Type
TYPE_SYMBOL: Type
TYPE_LIST: Type
TYPE_MAP: Type
TYPE_ARRAY: Type
TYPE_DESCRIBED: Type

class Message(_message.Message):
    __slots__ = ("version", "headers", "properties", "key", "kind", "ccsid", "encoding", "data", "value", "address", "partition")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    CCSID_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    version: int
    headers: _containers.RepeatedCompositeFieldContainer[Value]
    properties: _containers.RepeatedCompositeFieldContainer[Value]
    key: bytes
    kind: Kind
    ccsid: int
    encoding: int
    data: bytes
    value: Value
    address: bytes
    partition: int
    def __init__(self, version: _Optional[int] = ..., headers: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., properties: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., key: _Optional[bytes] = ..., kind: _Optional[_Union[Kind, str]] = ..., ccsid: _Optional[int] = ..., encoding: _Optional[int] = ..., data: _Optional[bytes] = ..., value: _Optional[_Union[Value, _Mapping]] = ..., address: _Optional[bytes] = ..., partition: _Optional[int] = ...) -> None: ...

class Value(_message.Message):
    __slots__ = ("name", "type", "number", "data", "items")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    type: Type
    number: int
    data: bytes
    items: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, name: _Optional[bytes] = ..., type: _Optional[_Union[Type, str]] = ..., number: _Optional[int] = ..., data: _Optional[bytes] = ..., items: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...
