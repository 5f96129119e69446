"""A job's secrets, and ci-gen's own tokens, which no job gets."""

from __future__ import annotations

import json
import os
import urllib.parse
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

OWN_TOKENS = (
    *("CI_GEN_GITLAB_TOKEN", "CI_GEN_HISTORY_TOKEN", "CI_GEN_WEBHOOK_URL"),
    *("GITLAB_TOKEN", "GITHUB_TOKEN", "GH_TOKEN"),
)
_HIDDEN = b"***"
_CHUNK = 256 * 1024
_SHORTEST_LINE = 8  # of a secret with several lines; shorter ones, such as a lone brace, give nothing away
_SHORTEST_IN_FILES = 6  # a shorter value would also be found in a number, and spoil the metrics


def without_own_tokens(env: Mapping[str, str], declared: Collection[str]) -> dict[str, str]:
    """Return the variables that a workload may inherit. It gets a token only as one of its secrets."""
    return {name: value for name, value in env.items() if name not in OWN_TOKENS or name in declared}


class Secrets:
    """The run script hides them in the workload's output. This covers set-up lines and the scheduler too."""

    def __init__(self, values: Iterable[str]) -> None:
        parts = set()
        for value in values:
            lines = value.strip().encode(errors="surrogateescape").splitlines()
            parts |= {line for line in lines if len(lines) == 1 or len(line) >= _SHORTEST_LINE}
        self.parts = sorted(parts, key=len, reverse=True)

    @classmethod
    def of(cls, env: Mapping[str, str], names: Iterable[str]) -> Secrets:
        return cls(env.get(name, "") for name in names)

    @property
    def forms_in_files(self) -> list[bytes]:
        """Each secret as it is, and as JSON and a URL write it. The longest come first."""
        forms = set()
        for part in self.parts:
            if len(part) >= _SHORTEST_IN_FILES:
                in_json = json.dumps(os.fsdecode(part))[1:-1]
                forms |= {part, in_json.encode(), urllib.parse.quote(part, safe="").encode()}
        return sorted(forms, key=len, reverse=True)

    def hide(self, data: bytes) -> bytes:
        for part in self.parts:
            data = data.replace(part, _HIDDEN)
        return data

    def hide_in(self, text: str) -> str:
        return self.hide(text.encode(errors="replace")).decode(errors="replace")

    def undecided(self, data: bytes) -> int:
        """How many bytes at the end may be the start of a secret."""
        sizes = (size for part in self.parts for size in range(1, len(part)) if data.endswith(part[:size]))
        return max(sizes, default=0)

    def scrub(self, log: Path) -> None:
        if not self.parts or not log.exists():
            return
        clean, stream = log.with_name(f".{log.name}.clean"), SecretFilter(self)
        with log.open("rb") as source, clean.open("wb") as file:
            while data := source.read(_CHUNK):
                file.write(stream.take(data))
            file.write(stream.held)
        clean.replace(log)


class SecretFilter:
    """Hides secrets in data that comes in pieces."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self.held = b""

    def take(self, data: bytes) -> bytes:
        data = self.secrets.hide(self.held + data)
        cut = len(data) - self.secrets.undecided(data)
        self.held = data[cut:]
        return data[:cut]
