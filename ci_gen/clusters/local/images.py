"""Brings a cached image up to date. Neither Docker nor Podman asks the registry about a tag that it has."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from ci_gen.base.errors import Problem, ServiceError
from ci_gen.base.process import CommandResult, run_stoppable
from ci_gen.clusters.backend import Backend, error_output

logger = logging.getLogger(__name__)

_NOT_IN_REGISTRY = re.compile(r"not found|manifest unknown|name unknown|did not resolve", re.IGNORECASE)
# This is how Docker Hub answers for a name that it does not have.
_DENIED = re.compile(r"access denied|is denied|insufficient_scope", re.IGNORECASE)


@dataclass(frozen=True)
class _CachedImage:
    id: str
    created: str  # To the second, in a form that sorts by time.
    digests: list[str]  # Those of its copies in registries.


def pull_if_newer(backend: Backend, engine: str, image: str, say: Callable[[str], None]) -> None:
    """Pull an image if its registry has a newer one. Raise ServiceError if the registry cannot be asked."""
    if "@" in image:
        return  # A digest always names the same image.
    cached = _inspect(backend, engine, image)
    if cached is None:
        return  # The run will pull it.
    if all(digest.startswith("localhost/") for digest in cached.digests):
        logger.debug("not pulling %s, which was built on this machine", image)
        return

    say(f"checking the registry for a newer {image}")
    reply = _pull(backend, engine, image)
    if backend.stop.is_set():
        return
    if not reply.ok:
        if _registry_lacks(image, reply):
            logger.debug("keeping %s, which its registry does not have", image)
            return
        message = f"cannot tell whether {image} is up to date: {error_output(reply)}"
        hint = "Try again later. Or name it by its digest, or add --pull=never to 'container_args'."
        raise ServiceError(Problem(message, hint))

    pulled = _inspect(backend, engine, image)
    if pulled is None or pulled.id == cached.id:
        return
    if pulled.created < cached.created and _was_built_here(backend, engine, cached):
        logger.debug("the registry's %s is older than the local build, which gets its tag back", image)
        backend.ask(engine, "tag", cached.id, image)


def _was_built_here(backend: Backend, engine: str, cached: _CachedImage) -> bool:
    """Return whether no registry has this image.

    This tells a newer local build, which should stay, from an image that the registry has rolled back.
    """
    return not any(_pull(backend, engine, digest).ok for digest in cached.digests)


def _registry_lacks(image: str, failed_pull: CommandResult) -> bool:
    """Return whether a pull failed because the registry has no such image."""
    if _NOT_IN_REGISTRY.search(failed_pull.stderr):
        return True
    first_part, slash, _ = image.partition("/")
    names_registry = bool(slash) and ("." in first_part or ":" in first_part)
    if names_registry:
        return False
    return _DENIED.search(failed_pull.stderr) is not None


def _pull(backend: Backend, engine: str, image: str) -> CommandResult:
    """Pull an image, for as long as that takes."""
    return run_stoppable(
        [engine, "pull", "--quiet", image], env=backend.env, timeout=math.inf, stop=backend.stop
    )


def _inspect(backend: Backend, engine: str, image: str) -> _CachedImage | None:
    """Return what the engine knows of an image, or None if it does not have it."""
    fields = "{{.Id}}|{{.Created}}|{{range .RepoDigests}}{{.}} {{end}}"
    reply = backend.ask(engine, "image", "inspect", f"--format={fields}", image)
    if not reply.ok or reply.stdout.count("|") != 2:
        return None
    image_id, created, digests = reply.stdout.split("|")
    created_to_the_second = created[: len("2026-01-01T00:00:00")]
    return _CachedImage(image_id, created_to_the_second, digests.split())
