"""GitLab and GitHub servers, and which of them a token in the environment is meant for."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit


class ForgeKind(enum.Enum):
    GITLAB = "gitlab"
    GITHUB = "github"


@dataclass(frozen=True)
class _Variables:
    tokens: tuple[str, ...]
    server: str  # set by the CI
    api: str  # set by the CI
    host: str  # set by a user, as for the forge's own command line
    public: str


VARIABLES = {
    ForgeKind.GITLAB: _Variables(
        ("CI_GEN_GITLAB_TOKEN", "GITLAB_TOKEN"),
        "CI_SERVER_URL",
        "CI_API_V4_URL",
        "GITLAB_HOST",
        "https://gitlab.com",
    ),
    ForgeKind.GITHUB: _Variables(
        ("GITHUB_TOKEN", "GH_TOKEN"), "GITHUB_SERVER_URL", "GITHUB_API_URL", "GH_HOST", "https://github.com"
    ),
}


@dataclass(frozen=True)
class Server:
    kind: ForgeKind
    url: str
    api: str
    token: str | None = field(default=None, repr=False)
    token_advice: str = ""  # what to say when the server turns us away


def home(kind: ForgeKind, env: Mapping[str, str]) -> str:
    """The one server that the environment's token belongs to."""
    names = VARIABLES[kind]
    url = (env.get(names.server) or env.get(names.host) or names.public).strip().rstrip("/")
    return url if "://" in url else f"https://{url}"


def server_at(kind: ForgeKind, url: str, env: Mapping[str, str]) -> Server:
    """Any other server gets no token, so that a pasted link cannot carry one off."""
    names, own = VARIABLES[kind], home(kind, env)
    variable = next((name for name in names.tokens if env.get(name, "").strip()), None)
    advice = f"Check the token in {variable}." if variable else f"Set a token in {' or '.join(names.tokens)}."
    if origin(url) != origin(own):
        advice = f"A token is sent to {own} only. If yours is for this server, set {names.host}={url}."
        if not variable:
            advice = f"Set {names.host}={url}, and a token in {' or '.join(names.tokens)}."
        return Server(kind, url, _api_of(kind, url), None, advice)
    api = env.get(names.api, "").rstrip("/") or _api_of(kind, own)
    return Server(kind, own, api, env[variable].strip() if variable else None, advice)


def origin(url: str) -> tuple[str, str, int] | None:
    """Scheme, host and port; None if it is no web address."""
    try:
        parts = urlsplit(url)
        default_port = {"http": 80, "https": 443}[parts.scheme]
        return (parts.scheme, parts.hostname, parts.port or default_port) if parts.hostname else None
    except (ValueError, KeyError):
        return None


def _api_of(kind: ForgeKind, url: str) -> str:
    if kind is ForgeKind.GITLAB:
        return f"{url}/api/v4"
    scheme, _, host = url.lower().partition("://")
    return f"{scheme}://api.{host}" if host == "github.com" or host.endswith(".ghe.com") else f"{url}/api/v3"
