"""The part of TensorBoard's protocol that carries scalars, declared here to spare a 150 MB dependency."""

from __future__ import annotations

import struct
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# For each message: a field's name, number and type. A star marks a repeated field.
_MESSAGES: dict[str, list[tuple[str, int, Any]]] = {
    "Tensor": [
        ("dtype", 1, _Field.TYPE_INT32),
        ("content", 4, _Field.TYPE_BYTES),
        ("*floats", 5, _Field.TYPE_FLOAT),
        ("*doubles", 6, _Field.TYPE_DOUBLE),
        ("*ints", 7, _Field.TYPE_INT32),
        ("*longs", 10, _Field.TYPE_INT64),
        ("*halves", 13, _Field.TYPE_INT32),
    ],
    "Value": [("tag", 1, _Field.TYPE_BYTES), ("simple", 2, _Field.TYPE_FLOAT), ("tensor", 8, "Tensor")],
    "Summary": [("*values", 1, "Value")],
    "Event": [
        ("wall_time", 1, _Field.TYPE_DOUBLE),
        ("step", 2, _Field.TYPE_INT64),
        ("summary", 5, "Summary"),
    ],
}

FLOAT32, _BFLOAT16, _FLOAT16 = 1, 14, 19
# For each dtype: its layout as packed content, and the field that holds it otherwise.
_DTYPES = {
    FLOAT32: ("<f", "floats"),
    2: ("<d", "doubles"),
    3: ("<i", "ints"),
    9: ("<q", "longs"),
    _BFLOAT16: ("<H", "halves"),
    _FLOAT16: ("<H", "halves"),
}


def _event_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="event.proto", package="events")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind in fields:
            label = _Field.LABEL_REPEATED if field_name[0] == "*" else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name.lstrip("*"), number=number, label=label)
            if isinstance(kind, str):
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".events.{kind}"
            else:
                field.type = kind
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("events.Event"))


Event = _event_class()


def tensor_scalar(tensor: Any) -> float | None:
    """The value of a tensor that holds one number."""
    if tensor.dtype not in _DTYPES:
        return None
    layout, field = _DTYPES[tensor.dtype]
    packed = len(tensor.content) == struct.calcsize(layout)
    values = struct.unpack(layout, tensor.content) if packed else getattr(tensor, field)
    if len(values) != 1:
        return None
    if tensor.dtype == _FLOAT16:
        values = struct.unpack("<e", struct.pack("<H", values[0] & 0xFFFF))
    elif tensor.dtype == _BFLOAT16:
        values = struct.unpack("<f", struct.pack("<I", (values[0] & 0xFFFF) << 16))
    return float(values[0])
