import time
from types import SimpleNamespace

import pytest

from tests.forges.server import Forge, Storage


@pytest.fixture
def waits(monkeypatch):
    """The pauses that the client asked for; none is really made."""
    from ci_gen.forges import http

    asked = []
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=asked.append, time=time.time))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("CI_GEN_GITLAB_TOKEN", "CI_GEN_WEBHOOK_URL", "CI_GEN_PIPELINE_SOURCE"):
        monkeypatch.delenv(name, raising=False)
    return asked


@pytest.fixture
def storage(waits):
    server = Storage()
    yield server
    server.close()


@pytest.fixture(params=["gitlab", "github"])
def forge(request, storage):
    server = Forge(request.param, storage)
    yield server
    server.close()
