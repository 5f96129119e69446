"""Brings a cached image up to date. Neither Docker nor Podman asks the registry about a tag that it has."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from ci_gen.base.errors import Problem, ServiceError
from ci_gen.base.process import Reply, ask
from ci_gen.clusters.backend import Backend, error_output

_NOT_IN_REGISTRY = re.compile(r"not found|manifest unknown|name unknown|did not resolve", re.IGNORECASE)
# Docker Hub answers so for a name that it does not have.
_DENIED = re.compile(r"access denied|is denied|insufficient_scope", re.IGNORECASE)


@dataclass(frozen=True)
class _CachedImage:
    id: str
    created: str  # to the second, in a form that sorts
    digests: list[str]  # of its copies in registries


def update_image(backend: Backend, engine: str, image: str, say: Callable[[str], None]) -> None:
    """Pull the image if the registry has a newer one. Raises if the registry cannot be asked."""
    if "@" in image:
        return
    cached = _inspect(backend, engine, image)
    if cached is None or all(digest.startswith("localhost/") for digest in cached.digests):
        return  # the run will pull it, or it was built here

    say(f"checking the registry for a newer {image}")
    reply = ask([engine, "pull", "--quiet", image], env=backend.env, timeout=math.inf, stop=backend.stop)
    if backend.stop.is_set() or (not reply.ok and _exists_only_here(image, reply)):
        return
    if not reply.ok:
        message = f"cannot tell whether {image} is up to date: {error_output(reply)}"
        hint = "Try again later. Or name it by its digest, or add --pull=never to 'container_args'."
        raise ServiceError(Problem(message, hint))
    pulled = _inspect(backend, engine, image)
    if (
        pulled
        and pulled.id != cached.id
        and pulled.created < cached.created
        and _was_built_here(cached, backend, engine)
    ):
        backend.ask(engine, "tag", cached.id, image)


def _was_built_here(cached: _CachedImage, backend: Backend, engine: str) -> bool:
    """Tell a newer local build, which should stay, from an image that the registry has rolled back."""
    for digest in cached.digests:
        reply = ask([engine, "pull", "--quiet", digest], env=backend.env, timeout=math.inf, stop=backend.stop)
        if reply.ok:
            return False
    return True


def _exists_only_here(image: str, reply: Reply) -> bool:
    registry, slash, _ = image.partition("/")
    names_registry = slash and ("." in registry or ":" in registry)
    return bool(
        _NOT_IN_REGISTRY.search(reply.stderr) or (not names_registry and _DENIED.search(reply.stderr))
    )


def _inspect(backend: Backend, engine: str, image: str) -> _CachedImage | None:
    fields = "{{.Id}}|{{.Created}}|{{range .RepoDigests}}{{.}} {{end}}"
    reply = backend.ask(engine, "image", "inspect", f"--format={fields}", image)
    if not reply.ok or reply.stdout.count("|") != 2:
        return None
    image_id, created, digests = reply.stdout.split("|")
    return _CachedImage(image_id, created[:19], digests.split())
