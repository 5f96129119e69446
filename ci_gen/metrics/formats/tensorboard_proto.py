"""The part of TensorBoard's protocol that carries scalars, declared here to spare a 150 MB dependency."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Descriptor = descriptor_pb2.FieldDescriptorProto


class _Field(NamedTuple):
    name: str
    number: int
    type: Any  # one of protobuf's scalar types, or the name of a message
    is_repeated: bool = False


class _Storage(NamedTuple):
    """The two ways in which a tensor of one dtype can hold its numbers."""

    packed_layout: str  # of one number in the field `content`, for `struct`
    list_field: str


_MESSAGES = {
    "Tensor": [
        _Field("dtype", 1, _Descriptor.TYPE_INT32),
        _Field("content", 4, _Descriptor.TYPE_BYTES),
        _Field("floats", 5, _Descriptor.TYPE_FLOAT, is_repeated=True),
        _Field("doubles", 6, _Descriptor.TYPE_DOUBLE, is_repeated=True),
        _Field("ints", 7, _Descriptor.TYPE_INT32, is_repeated=True),
        _Field("longs", 10, _Descriptor.TYPE_INT64, is_repeated=True),
        _Field("halves", 13, _Descriptor.TYPE_INT32, is_repeated=True),
    ],
    "Value": [
        _Field("tag", 1, _Descriptor.TYPE_BYTES),
        _Field("simple", 2, _Descriptor.TYPE_FLOAT),
        _Field("tensor", 8, "Tensor"),
    ],
    "Summary": [_Field("values", 1, "Value", is_repeated=True)],
    "Event": [
        _Field("wall_time", 1, _Descriptor.TYPE_DOUBLE),
        _Field("step", 2, _Descriptor.TYPE_INT64),
        _Field("summary", 5, "Summary"),
    ],
}

# TensorFlow's numbers for the dtypes.
FLOAT32 = 1
_FLOAT64 = 2
_INT32 = 3
_INT64 = 9
_BFLOAT16 = 14
_FLOAT16 = 19

_STORAGE_BY_DTYPE = {
    FLOAT32: _Storage("<f", "floats"),
    _FLOAT64: _Storage("<d", "doubles"),
    _INT32: _Storage("<i", "ints"),
    _INT64: _Storage("<q", "longs"),
    _BFLOAT16: _Storage("<H", "halves"),
    _FLOAT16: _Storage("<H", "halves"),
}


def _build_event_class() -> Any:
    """Return the protobuf class of the message Event, built from _MESSAGES."""
    file = descriptor_pb2.FileDescriptorProto(name="event.proto", package="events")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for field in fields:
            descriptor = message.field.add(name=field.name, number=field.number)
            if field.is_repeated:
                descriptor.label = _Descriptor.LABEL_REPEATED
            else:
                descriptor.label = _Descriptor.LABEL_OPTIONAL
            if isinstance(field.type, str):
                descriptor.type = _Descriptor.TYPE_MESSAGE
                descriptor.type_name = f".events.{field.type}"
            else:
                descriptor.type = field.type

    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("events.Event"))


Event = _build_event_class()


def tensor_scalar(tensor: Any) -> float | None:
    """Return the value of a tensor that holds one number, or None for any other tensor."""
    storage = _STORAGE_BY_DTYPE.get(tensor.dtype)
    if storage is None:
        return None
    if len(tensor.content) == struct.calcsize(storage.packed_layout):
        values = struct.unpack(storage.packed_layout, tensor.content)
    else:
        values = getattr(tensor, storage.list_field)
    if len(values) != 1:
        return None

    # The 16-bit types are stored as the integer that has their bits.
    if tensor.dtype == _FLOAT16:
        bits = struct.pack("<H", values[0] & 0xFFFF)
        values = struct.unpack("<e", bits)
    elif tensor.dtype == _BFLOAT16:
        # A bfloat16 is the upper half of a float32.
        bits = struct.pack("<I", (values[0] & 0xFFFF) << 16)
        values = struct.unpack("<f", bits)
    return float(values[0])
