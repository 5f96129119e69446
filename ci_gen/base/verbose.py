"""The log that `ci-gen -v` prints, and what keeps secrets out of it.

Modules only call `logging.getLogger(__name__).debug(...)`. Secrets are hidden here, in the finished line,
so that no caller can forget to.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import sys
import time
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping

_MASK = "***"
_MAX_MESSAGE_LENGTH = 1000  # an argument may be a whole script

# A part of a secret, such as one of its lines, gives nothing away if it is shorter than this.
_MIN_PART_LENGTH = 8
# A variable such as USE_AUTH=1 has a secret's name, but hiding its value would only garble the log.
_MIN_GUESSED_LENGTH = 4
_SWITCH_WORDS = ("true", "false", "none")

# This covers ci-gen's own tokens and its webhook address. It leaves out PWD and TOKENIZER_PATH.
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|webhook|cookie|token(?!iz|s)|authorization"
    r"|(key|jwt|[_-]pwd)(?![a-z])|(?<![a-z])(auth|pass|pat)(?![a-z])",
    re.IGNORECASE,
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_URL_PATH = re.compile(r"https?://[^/]*/(.*)")
# The start of NAME=VALUE or of `--option VALUE`, up to the value.
_SETTING_START = re.compile(r"(?<![\w-])(?:([\w-]+)=|(--[\w-]+) (?!-))")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")

_hidden_texts: set[str] = set()


@contextlib.contextmanager
def verbose_logging() -> Iterator[None]:
    """Print the debug records of the `ci_gen` logger to standard error while the context lasts."""
    hide_in_log(_values_with_secret_names(os.environ))
    logger = logging.getLogger("ci_gen")
    handler = _StandardErrorHandler()
    previous_level = logger.level
    previous_propagate = logger.propagate

    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False  # a handler that a library has put on the root logger would hide nothing
    try:
        yield
    finally:
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
        logger.removeHandler(handler)


def hide_in_log(values: Iterable[str]) -> None:
    """Keep these values out of the verbose log from now on, also where they are quoted or escaped."""
    for value in values:
        for part in _revealing_parts(value):
            _hidden_texts.update(_spellings(part))


class _StandardErrorHandler(logging.Handler):
    """Prints each record as one line without secrets: the seconds since the start, the module, the text."""

    def __init__(self) -> None:
        super().__init__()
        self._started = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
        except (TypeError, ValueError):
            # Logging's own report of this mistake would print the arguments as they are.
            message = str(record.msg)

        # Secrets go first: a line that is already shortened may hold only the start of one.
        message = _hide_secrets(message)
        message = "\\n".join(message.splitlines())
        if len(message) > _MAX_MESSAGE_LENGTH:
            message = message[:_MAX_MESSAGE_LENGTH] + "..."

        seconds = time.monotonic() - self._started
        module = record.name.removeprefix("ci_gen.")
        with contextlib.suppress(OSError, ValueError):  # a closed stream must not end the command
            sys.stderr.write(f"[{seconds:7.3f}s] {module}: {message}\n")
            sys.stderr.flush()


def _hide_secrets(text: str) -> str:
    """Return the text without known secrets, logins in URLs, and the values of secret settings."""
    # The longest go first, since one secret may contain another.
    for secret in sorted(_hidden_texts, key=len, reverse=True):
        text = text.replace(secret, _MASK)
    text = _URL_LOGIN.sub(f"{_MASK}@", text)
    return _hide_secret_settings(text)


def _hide_secret_settings(text: str) -> str:
    """Hide the value in `API_KEY=value` or `--token value`, which a user may have written into a config."""
    pieces = []
    copied_until = 0
    for setting in _SETTING_START.finditer(text):
        name = setting[1] or setting[2]
        if setting.start() < copied_until or not _SECRET_NAME.search(name):
            continue
        value_start = setting.end()
        pieces.append(text[copied_until:value_start] + _MASK)
        copied_until = _end_of_value(text, value_start)
    pieces.append(text[copied_until:])
    return "".join(pieces)


def _end_of_value(text: str, start: int) -> int:
    """Return where a setting's value ends. In doubt, that is the end of the text."""
    if text.count("'", 0, start) % 2:
        # The setting stands within quotes, so its value may contain spaces and further quotes.
        closing_quote = text.find("' ", start)
        if closing_quote < 0:
            return len(text)
        return closing_quote
    word = _SHELL_WORD.match(text, start)
    if word is None:
        return start
    return word.end()


def _values_with_secret_names(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        is_trivial = len(value) < _MIN_GUESSED_LENGTH or value.lower() in _SWITCH_WORDS
        if _SECRET_NAME.search(name) and not is_trivial:
            yield value


def _revealing_parts(value: str) -> list[str]:
    """Return a secret, and those of its parts that give it away: its lines, or the path of a URL."""
    value = value.strip()
    if not value:
        return []
    parts = [line.strip() for line in value.splitlines()]
    url = _URL_PATH.fullmatch(value)
    if url:
        parts.append(url[1])
    long_parts = [part for part in parts if len(part) >= _MIN_PART_LENGTH]
    return [value, *long_parts]


def _spellings(text: str) -> set[str]:
    """Return the text as it is, and as Python, JSON, a URL and a shell's single quotes write it."""
    return {
        text,
        repr(text)[1:-1],
        json.dumps(text)[1:-1],
        urllib.parse.quote(os.fsencode(text), safe=""),
        urllib.parse.quote_plus(os.fsencode(text)),
        text.replace("'", "'\"'\"'"),
    }
