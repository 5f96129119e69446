"""Hides a job's secrets in its output, and keeps ci-gen's own tokens from reaching a job."""

from __future__ import annotations

import json
import os
import re
import urllib.parse
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from ci_gen.base.verbose import hide_in_log

OWN_TOKENS = (
    "CI_GEN_GITLAB_TOKEN",
    "CI_GEN_HISTORY_TOKEN",
    "CI_GEN_WEBHOOK_URL",
    "GITLAB_TOKEN",
    "GITHUB_TOKEN",
    "GH_TOKEN",
)
# A job inherits such variables without declaring them, as it does CI_JOB_TOKEN, and may write them to a file.
_CREDENTIAL_NAME = re.compile(r"(^|_)(TOKEN|PASSWORD|SECRET|API_KEY|ACCESS_KEY|JWT(_V\d)?)$")
_MIN_CREDENTIAL_LENGTH = 16  # a shorter value, as in PAD_TOKEN=<pad>, is more likely a setting
_MASK = b"***"
_CHUNK_BYTES = 256 * 1024
_MIN_LINE_LENGTH = 8  # of a secret with several lines; shorter ones, such as a lone brace, give nothing away
_MIN_LENGTH_IN_FILES = 6  # a shorter value would also be found in a number, and spoil the metrics


def without_own_tokens(env: Mapping[str, str], declared: Collection[str]) -> dict[str, str]:
    """Return the variables that a workload may inherit. It gets a token only as a declared secret."""
    return {name: value for name, value in env.items() if name not in OWN_TOKENS or name in declared}


class Secrets:
    """The values of a job's secrets. Creating this also keeps them out of the verbose log.

    The run script already hides them in the workload's output. This also covers what the set-up lines and
    the scheduler print.
    """

    def __init__(self, values: Iterable[str]) -> None:
        values = list(values)
        hide_in_log(values)
        parts: set[bytes] = set()
        for value in values:
            lines = value.strip().encode(errors="surrogateescape").splitlines()
            if len(lines) > 1:
                lines = [line for line in lines if len(line) >= _MIN_LINE_LENGTH]
            parts.update(lines)
        # The lines to hide. The longest come first, since one may contain another.
        self.parts = sorted(parts, key=len, reverse=True)

    @classmethod
    def of(cls, env: Mapping[str, str], names: Iterable[str]) -> Secrets:
        """Return the secrets that the variables with these names hold, and all that look like credentials."""
        values = [env.get(name, "") for name in names]
        for name, value in env.items():
            if _CREDENTIAL_NAME.search(name) and len(value) >= _MIN_CREDENTIAL_LENGTH:
                values.append(value)
        return cls(values)

    @property
    def forms_in_files(self) -> list[bytes]:
        """Each secret as it is, and as JSON and a URL write it. The longest come first."""
        forms = set()
        for part in self.parts:
            if len(part) < _MIN_LENGTH_IN_FILES:
                continue
            in_json = json.dumps(os.fsdecode(part))[1:-1]
            in_url = urllib.parse.quote(part, safe="")
            forms |= {part, in_json.encode(), in_url.encode()}
        return sorted(forms, key=len, reverse=True)

    def hide(self, data: bytes) -> bytes:
        """Return the data with stars in place of each secret."""
        for part in self.parts:
            data = data.replace(part, _MASK)
        return data

    def hide_in(self, text: str) -> str:
        """Return the text with stars in place of each secret."""
        return self.hide(text.encode(errors="replace")).decode(errors="replace")

    def partial_match_length(self, data: bytes) -> int:
        """Return how many bytes at the end of the data may be the start of a secret."""
        longest = 0
        for part in self.parts:
            for length in range(longest + 1, len(part)):
                if data.endswith(part[:length]):
                    longest = length
        return longest

    def scrub(self, log: Path) -> None:
        """Rewrite a log file with its secrets hidden, in bounded memory."""
        if not self.parts or not log.exists():
            return
        clean_log = log.with_name(f".{log.name}.clean")
        secret_filter = SecretFilter(self)
        with log.open("rb") as source, clean_log.open("wb") as target:
            for data in iter(lambda: source.read(_CHUNK_BYTES), b""):
                target.write(secret_filter.feed(data))
            target.write(secret_filter.pending)
        clean_log.replace(log)


class SecretFilter:
    """Hides secrets in data that comes in pieces, where a secret may span two of them."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self.pending = b""  # held back, since it may be the start of a secret

    def feed(self, data: bytes) -> bytes:
        """Take the next piece, and return the bytes that are now safe to show."""
        data = self.secrets.hide(self.pending + data)
        safe_length = len(data) - self.secrets.partial_match_length(data)
        self.pending = data[safe_length:]
        return data[:safe_length]
