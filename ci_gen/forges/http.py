"""The one HTTP session: it keeps a token to its own server, waits out rate limits, and raises our errors."""

from __future__ import annotations

import contextlib
import json
import re
import time
from collections.abc import Callable, Iterator
from typing import IO, Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader

from ci_gen.base.errors import Problem, ServiceError, bad_input
from ci_gen.forges.api import Denied
from ci_gen.forges.servers import origin

_TIMEOUT = 60
_TRIES = 5
_LONGEST_WAIT = 120
_UNNAMED_RATE_LIMIT_WAIT = 60  # what GitHub asks for when it names no time
_LATER = "Try again later."


class _Retry(Retry):
    """Waits as long as a rate limit asks. A POST may have arrived, so only a rate limit sends it again."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        return status_code in (403, 429) or (status_code >= 500 and method != "POST")

    def increment(
        self, method: Any = None, url: Any = None, response: Any = None, *more: Any, **named: Any
    ) -> Any:
        is_refusal = response and response.status < 500
        if is_refusal and not (_is_rate_limit(response) and _asked_wait(response) <= _LONGEST_WAIT):
            return Retry(0).increment(method, url, response, *more, **named)  # gives up
        return super().increment(method, url, response, *more, **named)

    def sleep(self, response: Any = None) -> None:
        is_limited = response and response.status < 500
        time.sleep(_asked_wait(response) if is_limited else 2 ** (len(self.history) - 1))


class _Adapter(HTTPAdapter):
    """Sees every hop of a redirect and every page of a list, so no request can get round it."""

    def __init__(self, api: str, token: str | None, advice: str) -> None:
        methods = ("GET", "PUT", "PATCH")
        super().__init__(
            max_retries=_Retry(_TRIES - 1, other=0, allowed_methods=methods, raise_on_status=False)
        )
        self.api, self.token, self.advice = api, token, advice

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        if self.token and origin(request.url or "") == origin(self.api):
            request = request.copy()  # a redirect is built from the original, which stays without the token
            request.headers["Authorization"] = f"Bearer {self.token}"
        options["timeout"] = _TIMEOUT
        response = super().send(request, **options)
        host, status = _host(request.url or ""), response.status_code
        if status in (301, 302, 303) and request.method != "GET":
            # It would be followed without the body, and would look like success.
            raise Denied(status, Problem(f"{host} redirects elsewhere", "Use the new address."))
        if status < 400:
            return response
        answer = f"{host} answered {status} {_explanation(response.raw)}"
        if _is_rate_limit(response.raw):
            minutes = _asked_wait(response.raw) / 60 + 1
            raise ServiceError(Problem(answer, f"Try again in {minutes:.0f} minutes."))
        if status >= 500:
            raise ServiceError(Problem(answer, _LATER))
        raise Denied(status, Problem(answer, self.advice if status in (401, 403, 404) else ""))


@contextlib.contextmanager
def session(api: str, token: str | None = None, advice: str = "") -> Iterator[requests.Session]:
    """Whatever goes wrong inside leaves as one of our errors, which never quote a token or a full address."""
    if token and not re.fullmatch(r"[!-~]+", token):
        raise bad_input("the token holds a space or a character that no token has", advice)
    if origin(api) is None:
        raise bad_input("the server's address is not a web address", "It should start with https://.")
    with requests.Session() as client:
        adapter = _Adapter(api, token, advice)
        client.mount("https://", adapter)
        client.mount("http://", adapter)
        try:
            yield client
        except requests.exceptions.SSLError:
            hint = "If its certificate is your organisation's own, name that in REQUESTS_CA_BUNDLE."
            raise ServiceError(Problem(f"no secure connection to {_host(api)}", hint)) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            hint = "Check the server's address, and that no proxy or sign-in page is in between."
            message = f"{_host(api)} did not answer as its API is documented to"
            raise ServiceError(Problem(message, hint)) from None
        except requests.RequestException as error:
            host = _host(getattr(error.request, "url", None) or api)
            problem = Problem(f"the connection to {host} failed ({type(error).__name__})", _LATER)
            raise ServiceError(problem) from None


def pages(client: requests.Session, url: str) -> Iterator[Any]:
    """The JSON of each page of a list. A server behind a proxy may link to itself by another name."""
    url, seen = f"{url}?per_page=100", set()
    while url not in seen:
        seen.add(url)
        response = client.get(url)
        yield response.json()
        link = urlsplit(response.links.get("next", {}).get("url", url))
        url = urlsplit(url)._replace(path=link.path, query=link.query).geturl()


def save(get: Callable[[], requests.Response], file: IO[bytes]) -> None:
    """Streams a download into the file, starting again if it breaks off."""
    for number in range(_TRIES):
        file.seek(0)
        file.truncate()
        with get() as response:
            try:
                file.writelines(response.iter_content(1 << 16))
                return
            except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                if number == _TRIES - 1:
                    raise


def _is_rate_limit(response: BaseHTTPResponse) -> bool:
    spent = response.headers.get("X-RateLimit-Remaining") == "0" or "Retry-After" in response.headers
    limited = response.status == 403 and (spent or "rate limit" in _explanation(response).lower())
    return limited or response.status == 429


def _asked_wait(response: BaseHTTPResponse) -> float:
    headers = response.headers
    with contextlib.suppress(ValueError, OverflowError, InvalidHeader):
        if (seconds := Retry().get_retry_after(response)) is not None:
            return max(1, round(seconds))
        for prefix in ("X-RateLimit", "RateLimit"):
            if headers.get(f"{prefix}-Remaining", "0") == "0" and f"{prefix}-Reset" in headers:
                return max(1, int(headers[f"{prefix}-Reset"]) - time.time() + 1)
    return _UNNAMED_RATE_LIMIT_WAIT


def _explanation(response: BaseHTTPResponse) -> str:
    response.decode_content = True
    content = (response.data or b"").decode(errors="replace")
    try:
        body = json.loads(content)
        text = str(body.get("message") or body.get("error_description") or body["error"])
    except (ValueError, LookupError, AttributeError):
        plain = response.headers.get("Content-Type", "").startswith("text/plain")
        text = content if plain and content else response.reason or ""
    return "".join(filter(str.isprintable, text.removeprefix(f"{response.status} ")))[:200]


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]
