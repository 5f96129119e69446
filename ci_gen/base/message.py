"""Messages that keep the data that they were made from.

Code never searches or rewrites the text of one of ci-gen's own messages. A message that is only printed is a
plain string. One that some code has to recognize, or to show in another way, is a `Message`.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping


class Message(str):
    """A text, with a code that says which message it is, and the fields that were filled into it.

    It is a string, so it is printed and stored like any other.
    """

    code: enum.Enum
    template: str  # for `str.format`
    fields: Mapping[str, object]

    @classmethod
    def of(cls, code: enum.Enum, template: str, /, **fields: object) -> Message:
        """Return the message that the template gives with these fields."""
        message = cls(template.format(**fields))
        message.code = code
        message.template = template
        message.fields = fields
        return message

    def with_fields(self, **changes: object) -> Message:
        """Return the same message with other values in some of its fields."""
        fields = {**self.fields, **changes}
        return Message.of(self.code, self.template, **fields)
