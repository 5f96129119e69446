"""The HTTP session for all requests to forges and webhooks.

It sends a token only to the token's own server, waits out rate limits, retries server errors,
and turns every failure into one of ci-gen's errors.
"""

from __future__ import annotations

import contextlib
import json
import logging
import re
import time
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader

from ci_gen.base.errors import Problem, ServiceError, bad_input
from ci_gen.forges.api import RequestDenied
from ci_gen.forges.servers import url_origin

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60
_MAX_TRIES = 5
_MAX_WAIT_SECONDS = 120  # A rate limit that lasts longer is reported, not waited out.
_DEFAULT_WAIT_SECONDS = 60  # what GitHub asks for when a rate limit names no time
_CHUNK_BYTES = 64 * 1024
_MAX_ERROR_LENGTH = 200
_VALID_TOKEN = re.compile(r"[!-~]+")  # printable ASCII without spaces
_TRY_LATER = "Try again later."


class _RetryPolicy(Retry):
    """Retries after a rate limit, a server error or a failed connection."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        """Return whether a response with this status may deserve another try. `increment` decides."""
        if status_code in (403, 429):
            return True  # It may be a rate limit.
        # A POST may have taken effect despite a server error, so it is not sent again.
        return status_code >= 500 and method != "POST"

    def increment(
        self, method: Any = None, url: Any = None, response: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Count one failed try. Give up at once on a client error, unless it is a short rate limit."""
        if _is_client_error(response):
            can_wait = _is_rate_limit(response) and _requested_wait(response) <= _MAX_WAIT_SECONDS
            if not can_wait:
                no_retries_left = Retry(0)
                return no_retries_left.increment(method, url, response, *args, **kwargs)
        return super().increment(method, url, response, *args, **kwargs)

    def sleep(self, response: Any = None) -> None:
        """Wait as long as a rate limit asks. After other failures, wait 1, 2, 4 and then 8 seconds."""
        if _is_client_error(response):
            seconds = _requested_wait(response)
            logger.debug("rate limited; sending the request again in %.0f s", seconds)
        else:
            seconds = 2 ** (len(self.history) - 1)
            logger.debug("the server or the connection failed; sending the request again in %d s", seconds)
        time.sleep(seconds)


class _Adapter(HTTPAdapter):
    """Adds the token to requests for its own server, and raises for responses that are failures.

    An adapter sees every hop of a redirect and every page of a list, so no request can bypass it.
    """

    def __init__(self, api_url: str, token: str | None, access_hint: str) -> None:
        retry_policy = _RetryPolicy(
            _MAX_TRIES - 1, other=0, allowed_methods=("GET", "PUT", "PATCH"), raise_on_status=False
        )
        super().__init__(max_retries=retry_policy)
        self.api_url = api_url
        self.token = token
        self.access_hint = access_hint

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        """Send one request, with retries. Raise Denied or ServiceError if it does not succeed."""
        if self.token and url_origin(request.url or "") == url_origin(self.api_url):
            # A redirect is built from the original request, so that one must stay without the token.
            request = request.copy()
            request.headers["Authorization"] = f"Bearer {self.token}"
        options["timeout"] = _TIMEOUT_SECONDS
        response = super().send(request, **options)
        self._raise_for_failure(request, response)
        return response

    def _raise_for_failure(self, request: requests.PreparedRequest, response: requests.Response) -> None:
        """Raise ServiceError if trying later may help, and Denied for any other failure."""
        host = _host(request.url or "")
        status = response.status_code
        if status in (301, 302, 303) and request.method != "GET":
            # The redirect would be followed without the body, and would look like success.
            raise RequestDenied(status, Problem(f"{host} redirects elsewhere", "Use the new address."))
        if status < 400:
            return

        message = f"{host} answered {status} {_error_text(response.raw)}"
        if _is_rate_limit(response.raw):
            minutes = _requested_wait(response.raw) / 60 + 1
            raise ServiceError(Problem(message, f"Try again in {minutes:.0f} minutes."))
        if status >= 500:
            raise ServiceError(Problem(message, _TRY_LATER))
        if status in (401, 403, 404):
            raise RequestDenied(status, Problem(message, self.access_hint))
        raise RequestDenied(status, Problem(message))


@contextlib.contextmanager
def open_session(api_url: str, token: str | None = None, access_hint: str = "") -> Iterator[requests.Session]:
    """Open a session that sends `token` only to the server of `api_url`.

    A failed request in the `with` block raises one of ci-gen's errors, which never quote a token or a
    full address. So does an error such as KeyError, which is taken for a response of the wrong shape.
    `access_hint` is shown to the user when the token is malformed or the server denies access.
    """
    if token and not _VALID_TOKEN.fullmatch(token):
        raise bad_input("the token holds a space or a character that no token has", access_hint)
    if url_origin(api_url) is None:
        raise bad_input("the server's address is not a web address", "It should start with https://.")

    with requests.Session() as session:
        adapter = _Adapter(api_url, token, access_hint)
        session.mount("https://", adapter)
        session.mount("http://", adapter)
        try:
            yield session
        except requests.exceptions.SSLError:
            hint = "If its certificate is your organisation's own, name that in REQUESTS_CA_BUNDLE."
            raise ServiceError(Problem(f"no secure connection to {_host(api_url)}", hint)) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            message = f"{_host(api_url)} did not answer as its API is documented to"
            hint = "Check the server's address, and that no proxy or sign-in page is in between."
            raise ServiceError(Problem(message, hint)) from None
        except requests.RequestException as error:
            failed_url = getattr(error.request, "url", None) or api_url
            message = f"the connection to {_host(failed_url)} failed ({type(error).__name__})"
            raise ServiceError(Problem(message, _TRY_LATER)) from None


def get_pages(session: requests.Session, url: str) -> Iterator[Any]:
    """Yield the JSON of each page of a list, following the `next` links."""
    page_url = f"{url}?per_page=100"
    visited = set()
    while page_url not in visited:
        visited.add(page_url)
        response = session.get(page_url)
        yield response.json()

        next_url = response.links.get("next", {}).get("url")
        if next_url is None:
            return
        # A server behind a proxy may link to itself by another name, so the link's host is not used.
        link = urlsplit(next_url)
        page_url = urlsplit(page_url)._replace(path=link.path, query=link.query).geturl()


def download(session: requests.Session, url: str, file: IO[bytes]) -> None:
    """Stream a download into a seekable file. If it breaks off, start again from the beginning."""
    for try_number in range(1, _MAX_TRIES + 1):
        file.seek(0)
        file.truncate()
        with session.get(url, stream=True) as response:
            try:
                file.writelines(response.iter_content(_CHUNK_BYTES))
                return
            except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                if try_number == _MAX_TRIES:
                    raise
                logger.debug("the download from %s broke off; starting again", _host(url))


def _is_client_error(response: BaseHTTPResponse | None) -> bool:
    """Return whether a failed try got a response that is not a server error. None stands for no response."""
    return response is not None and response.status < 500


def _is_rate_limit(response: BaseHTTPResponse) -> bool:
    """Return whether the server refused because of a rate limit. GitHub may say so with a 403."""
    if response.status == 429:
        return True
    if response.status != 403:
        return False
    if response.headers.get("X-RateLimit-Remaining") == "0" or "Retry-After" in response.headers:
        return True
    return "rate limit" in _error_text(response).lower()


def _requested_wait(response: BaseHTTPResponse) -> float:
    """Return how many seconds a rate limit asks us to wait, or a default if no header says so validly."""
    headers = response.headers
    with contextlib.suppress(ValueError, OverflowError, InvalidHeader):
        retry_after = Retry().get_retry_after(response)
        if retry_after is not None:
            return max(1, round(retry_after))
        for prefix in ("X-RateLimit", "RateLimit"):  # GitHub's and GitLab's
            is_exhausted = headers.get(f"{prefix}-Remaining", "0") == "0"
            if is_exhausted and f"{prefix}-Reset" in headers:
                reset_time = int(headers[f"{prefix}-Reset"])
                return max(1, reset_time - time.time() + 1)
    return _DEFAULT_WAIT_SECONDS


def _error_text(response: BaseHTTPResponse) -> str:
    """Return the server's own explanation of an error, as one short line of printable text."""
    response.decode_content = True
    content = (response.data or b"").decode(errors="replace")
    try:
        body = json.loads(content)
        text = str(body.get("message") or body.get("error_description") or body["error"])
    except (ValueError, LookupError, AttributeError):
        is_plain_text = response.headers.get("Content-Type", "").startswith("text/plain")
        text = response.reason or ""
        if is_plain_text and content:
            text = content

    text = text.removeprefix(f"{response.status} ")  # Our message gives the status already.
    printable = "".join(character for character in text if character.isprintable())
    return printable[:_MAX_ERROR_LENGTH]


def _host(url: str) -> str:
    """Return a URL's host and port, without any user name or password."""
    return urlsplit(url).netloc.rpartition("@")[2]
