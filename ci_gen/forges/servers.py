"""Describes GitLab and GitHub servers, and decides which of them may get the environment's token."""

from __future__ import annotations

import enum
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

logger = logging.getLogger(__name__)

_DEFAULT_PORTS = {"http": 80, "https": 443}


class ForgeKind(enum.Enum):
    """Which forge a server runs. The value is also the name of its client's module."""

    GITLAB = "gitlab"
    GITHUB = "github"


@dataclass(frozen=True)
class _Conventions:
    """The environment variables that configure one kind of forge, and its public server."""

    token_variables: tuple[str, ...]  # The first that is set counts.
    server_variable: str  # set by the CI
    api_variable: str  # set by the CI
    host_variable: str  # set by a user, as for the forge's own command-line tool
    public_url: str


_CONVENTIONS = {
    ForgeKind.GITLAB: _Conventions(
        token_variables=("CI_GEN_GITLAB_TOKEN", "GITLAB_TOKEN"),
        server_variable="CI_SERVER_URL",
        api_variable="CI_API_V4_URL",
        host_variable="GITLAB_HOST",
        public_url="https://gitlab.com",
    ),
    ForgeKind.GITHUB: _Conventions(
        token_variables=("GITHUB_TOKEN", "GH_TOKEN"),
        server_variable="GITHUB_SERVER_URL",
        api_variable="GITHUB_API_URL",
        host_variable="GH_HOST",
        public_url="https://github.com",
    ),
}


@dataclass(frozen=True)
class Server:
    """A GitLab or GitHub server, with the token that may be sent to it."""

    kind: ForgeKind
    url: str  # of its web pages
    api: str  # the URL of its REST API
    token: str | None = field(default=None, repr=False)
    token_advice: str = ""  # the hint to show when the server denies access


def home_url(kind: ForgeKind, env: Mapping[str, str]) -> str:
    """Return the URL of the home server: the only one that the environment's token belongs to."""
    conventions = _CONVENTIONS[kind]
    url = env.get(conventions.server_variable) or env.get(conventions.host_variable) or conventions.public_url
    url = url.strip().rstrip("/")
    if "://" not in url:
        return f"https://{url}"
    return url


def server_at(kind: ForgeKind, url: str, env: Mapping[str, str]) -> Server:
    """Return the server at a URL.

    Only the home server gets the environment's token, so that a pasted link cannot steal it.
    """
    conventions = _CONVENTIONS[kind]
    home = home_url(kind, env)
    token_variable = _find_token_variable(conventions, env)
    token_choices = " or ".join(conventions.token_variables)

    if url_origin(url) != url_origin(home):
        host_setting = f"{conventions.host_variable}={url}"
        if token_variable:
            logger.debug("%s is not used, since the address is not that of its server", token_variable)
            advice = f"A token is sent to {home} only. If yours is for this server, set {host_setting}."
        else:
            advice = f"Set {host_setting}, and a token in {token_choices}."
        return Server(kind, url, _default_api_url(kind, url), token=None, token_advice=advice)

    if token_variable:
        token = env[token_variable].strip()
        advice = f"Check the token in {token_variable}."
    else:
        token = None
        advice = f"Set a token in {token_choices}."
    api_url = env.get(conventions.api_variable, "").rstrip("/") or _default_api_url(kind, home)
    return Server(kind, home, api_url, token=token, token_advice=advice)


def url_origin(url: str) -> tuple[str, str, int] | None:
    """Return a URL's scheme, host and port, or None if it is not a valid http or https URL."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        return None
    return parts.scheme, parts.hostname, port or _DEFAULT_PORTS[parts.scheme]


def _find_token_variable(conventions: _Conventions, env: Mapping[str, str]) -> str | None:
    """Return the name of the first token variable that is not blank."""
    for name in conventions.token_variables:
        if env.get(name, "").strip():
            return name
    return None


def _default_api_url(kind: ForgeKind, server_url: str) -> str:
    """Return where a server has its REST API, for when the CI does not say."""
    if kind is ForgeKind.GITLAB:
        return f"{server_url}/api/v4"
    scheme, _, host = server_url.lower().partition("://")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"{scheme}://api.{host}"
    return f"{server_url}/api/v3"  # a self-hosted GitHub Enterprise Server
