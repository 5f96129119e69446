"""A loopback server that answers as GitLab's and GitHub's REST APIs are documented to."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "secret-token"
OURSELVES = {"id": 1, "login": "github-actions[bot]", "type": "Bot"}
SOMEONE = {"id": 2, "login": "someone", "type": "User"}
_GITLAB = "/api/v4/projects/(?:42|group%2Fproject)"
_GITHUB = "/api/v3/repos/group/project"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: object


@dataclass
class Reply:
    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


class Server:
    """Keeps every request. `faults` are (method, pattern, reply), each given once in place of the answer."""

    def __init__(self):
        self.requests, self.faults = [], []
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.http.owner = self
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self.http.shutdown()
        self.http.server_close()

    def fail(self, method, pattern, status, message="", headers=None, times=1):
        self.faults += [(method, pattern, Reply(status, {"message": message}, headers or {}))] * times

    def handle(self, request):
        self.requests.append(request)
        for fault in self.faults:
            if fault[0] == request.method and re.search(fault[1], request.path):
                self.faults.remove(fault)
                return fault[2]
        return self.answer(request)


class Storage(Server):
    """Another host: it serves the archives that a forge redirects to, and takes webhooks."""

    def __init__(self):
        super().__init__()
        self.files = {}

    def answer(self, request):
        if request.method == "POST":
            return Reply(body=b"ok")
        return Reply(body=self.files[request.path]) if request.path in self.files else Reply(404)


class Forge(Server):
    """One project, `group/project`, with merge or pull request 5 and pipeline or run 100."""

    def __init__(self, kind, storage):
        super().__init__()
        self.kind, self.storage = kind, storage
        self.comments, self.artifacts = [], []
        self.jobs = {100: [], 101: [], 102: []}
        self.triggers = {
            100: [{"downstream_pipeline": None}, {"downstream_pipeline": {"id": 101, "project_id": 42}}],
            101: [{"downstream_pipeline": {"id": n, "project_id": p}} for n, p in ((102, 42), (900, 7))],
            102: [],
        }
        self.trigger_route = "trigger_jobs"

    @property
    def run_url(self):
        return f"{self.url}/group/project/{'-/pipelines' if self.kind == 'gitlab' else 'actions/runs'}/100"

    def comment(self, body, author=OURSELVES):
        self.comments.append(
            {"id": len(self.comments) + 1, "body": body, "author": author, "user": author, "system": False}
        )
        return self.comments[-1]

    def upload(self, name, archive, status="failed", expired=False, pipeline=102):
        number = len(self.artifacts) + 1
        if not expired:
            self.storage.files[f"/{number}"] = archive
        self.artifacts.append({"id": number, "name": name, "size_in_bytes": len(archive), "expired": expired})
        job = {"id": number, "name": name, "status": status, "artifacts_expire_at": "2026-01-01T00:00:00Z"}
        if not expired:
            job["artifacts_file"] = {"filename": "artifacts.zip", "size": len(archive)}
        self.jobs[pipeline].append(job)
        return job

    def answer(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return Reply(401, {"message": "401 Unauthorized"})
        routes = self._gitlab(request) if self.kind == "gitlab" else self._github(request)
        for route, reply in routes.items():
            if match := re.fullmatch(route, f"{request.method} {request.path}"):
                return reply(*map(int, match.groups()))
        return Reply(404, {"message": "404 Not Found"})

    def _gitlab(self, request):
        notes, pipeline = f"{_GITLAB}/merge_requests/5/notes", f"GET {_GITLAB}/pipelines/(10[012])"
        return {
            "GET /api/v4/user": lambda: Reply(body=OURSELVES),
            f"GET {notes}": lambda: self._page(request, self.comments[::-1], 20),
            f"POST {notes}": lambda: self._write(request, None, 1_000_000),
            rf"PUT {notes}/(\d+)": lambda n: self._write(request, n, 1_000_000),
            pipeline: lambda n: Reply(body={"id": n, "project_id": 42}),
            f"{pipeline}/jobs": lambda n: self._page(request, self.jobs[n], 20),
            f"{pipeline}/{self.trigger_route}": lambda n: self._page(request, self.triggers[n], 20),
            rf"GET {_GITLAB}/jobs/(\d+)/artifacts": self._redirect,
        }

    def _github(self, request):
        return {
            "GET /api/v3/user": lambda: Reply(403, {"message": "Resource not accessible by integration"}),
            f"GET {_GITHUB}/issues/5/comments": lambda: self._page(request, self.comments, 30),
            f"POST {_GITHUB}/issues/5/comments": lambda: self._write(request, None, 65_536),
            rf"PATCH {_GITHUB}/issues/comments/(\d+)": lambda n: self._write(request, n, 65_536),
            f"GET {_GITHUB}/actions/runs/100/artifacts": lambda: self._page(
                request, self.artifacts[::-1], 30, "artifacts"
            ),
            rf"GET {_GITHUB}/actions/artifacts/(\d+)/zip": self._redirect,
        }

    def _redirect(self, number):
        return Reply(302, headers={"Location": f"{self.storage.url}/{number}?signature=abc"})

    def _write(self, request, number, limit):
        if len(request.body["body"]) > limit:
            return Reply(422, {"message": "Validation Failed"})
        if number is None:
            return Reply(201, self.comment(request.body["body"]))
        self.comments[number - 1]["body"] = request.body["body"]
        return Reply(200, self.comments[number - 1])

    def _page(self, request, items, usual_size, key=None):
        size, page = (
            min(int(request.query.get("per_page", usual_size)), 100),
            int(request.query.get("page", 1)),
        )
        part = items[(page - 1) * size : page * size]
        link = f'<{self.url}{request.path}?per_page={size}&page={page + 1}>; rel="next"'
        body = {"total_count": len(items), key: part} if key else part
        return Reply(200, body, {"Link": link} if page * size < len(items) else {})


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = {name: values[-1] for name, values in parse_qs(url.query).items()}
        request = Request(self.command, url.path, query, dict(self.headers), sent and json.loads(sent))
        reply = self.server.owner.handle(request)
        is_json = not isinstance(reply.body, bytes)
        content = json.dumps(reply.body).encode() if is_json else reply.body
        headers = {
            "Content-Type": "application/json" if is_json else "text/plain",
            "Content-Length": len(content),
        }
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = respond

    def log_message(self, *_):
        pass
