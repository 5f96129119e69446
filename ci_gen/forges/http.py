"""The one HTTP session: it keeps a token to its own server, waits out rate limits, and raises our errors."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from email.utils import parsedate_to_datetime
from typing import IO, Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from ci_gen.base.errors import Problem, ServiceError, bad_input
from ci_gen.forges.api import Denied
from ci_gen.forges.servers import origin

_TIMEOUT = 60
_TRIES = 5
_LONGEST_WAIT = 120
_UNNAMED_RATE_LIMIT_WAIT = 60  # what GitHub asks for when it names no time
_LATER = "Try again later."


class _Adapter(HTTPAdapter):
    """Sees every hop of a redirect and every page of a list, so no request can get round it."""

    def __init__(self, api: str, token: str | None, advice: str) -> None:
        super().__init__()
        self.api, self.token, self.advice = api, token, advice

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        host = _host(request.url or "")
        options["timeout"] = _TIMEOUT
        if self.token and origin(request.url or "") == origin(self.api):
            request = request.copy()  # a redirect is built from the original, which stays without the token
            request.headers["Authorization"] = f"Bearer {self.token}"
        # A POST that failed on the way may have arrived, and must not arrive twice.
        repeatable = request.method != "POST"
        for number in range(_TRIES):
            wait, last = 2.0**number, number == _TRIES - 1
            try:
                response = super().send(request, **options)
            except (requests.ConnectionError, requests.Timeout) as error:
                if last or not repeatable or isinstance(error, requests.exceptions.SSLError):
                    raise
            else:
                if response.status_code < 400:
                    return _unless_turned_into_get(response, host)
                answer = f"{host} answered {response.status_code} {_explanation(response)}"
                if _is_rate_limit(response):
                    wait = _asked_wait(response)
                    if last or wait > _LONGEST_WAIT:
                        raise ServiceError(Problem(answer, f"Try again in {wait / 60 + 1:.0f} minutes."))
                elif response.status_code < 500:
                    advice = self.advice if response.status_code in (401, 403, 404) else ""
                    raise Denied(response.status_code, Problem(answer, advice))
                elif last or not repeatable:
                    raise ServiceError(Problem(answer, _LATER))
            time.sleep(wait)
        raise AssertionError("the last try returns or raises")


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
            remedy = "If its certificate is your organisation's own, name that in REQUESTS_CA_BUNDLE."
            raise ServiceError(Problem(f"no secure connection to {_host(api)}", remedy)) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise not_the_api(api) from None
        except requests.RequestException as error:
            host = _host(getattr(error.request, "url", None) or api)
            problem = Problem(f"the connection to {host} failed ({type(error).__name__})", _LATER)
            raise ServiceError(problem) from None


def not_the_api(api: str) -> ServiceError:
    remedy = "Check the server's address, and that no proxy or sign-in page is in between."
    return ServiceError(Problem(f"{_host(api)} did not answer as its API is documented to", remedy))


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


def _unless_turned_into_get(response: requests.Response, host: str) -> requests.Response:
    """Such a redirect would be followed without the body, and would look like success."""
    if response.status_code in (301, 302, 303) and response.request.method != "GET":
        raise Denied(response.status_code, Problem(f"{host} redirects elsewhere", "Use the new address."))
    return response


def _is_rate_limit(response: requests.Response) -> bool:
    spent = response.headers.get("X-RateLimit-Remaining") == "0" or "Retry-After" in response.headers
    limited = response.status_code == 403 and (spent or "rate limit" in response.text.lower())
    return limited or response.status_code == 429


def _asked_wait(response: requests.Response) -> float:
    headers = response.headers
    with contextlib.suppress(ValueError, OverflowError):
        if after := headers.get("Retry-After"):
            until = time.time() + int(after) if after.isdigit() else parsedate_to_datetime(after).timestamp()
            return max(1, round(until - time.time()))
        for prefix in ("X-RateLimit", "RateLimit"):
            if headers.get(f"{prefix}-Remaining", "0") == "0" and f"{prefix}-Reset" in headers:
                return max(1, int(headers[f"{prefix}-Reset"]) - time.time() + 1)
    return _UNNAMED_RATE_LIMIT_WAIT


def _explanation(response: requests.Response) -> str:
    try:
        body = response.json()
        text = str(body.get("message") or body.get("error_description") or body["error"])
    except (ValueError, LookupError, AttributeError):
        plain = response.headers.get("Content-Type", "").startswith("text/plain")
        text = response.text if plain and response.text else response.reason or ""
    return "".join(filter(str.isprintable, text.removeprefix(f"{response.status_code} ")))[:200]


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]
