"""A stand-in for a W&B server on loopback, which keeps what it is sent."""

import gzip
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

KEY = "1" * 40
USER = "researcher"


@dataclass
class StoredRun:
    fields: dict = field(default_factory=dict)
    lines: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def history(self):
        return [json.loads(self.lines[number]) for number in sorted(self.lines)]

    @property
    def config(self):
        return {key: entry["value"] for key, entry in json.loads(self.fields["config"]).items()}

    def epochs_of(self, key):
        return [row["epoch"] for row in self.history if key in row]


class WandbServer(ThreadingHTTPServer):
    """While ``down``, it answers every request with "service unavailable"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.runs, self.down = f"http://127.0.0.1:{self.server_port}", {}, False
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()

    def environment(self):
        """Return the variables that send all of W&B's requests here, its look for a cloud's metadata included."""
        return {"WANDB_BASE_URL": self.url, "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": self.url}

    def stream(self, name, message):
        run = self.runs[name]
        chunk = message.get("files", {}).get("wandb-history.jsonl", {"content": [], "offset": 0})
        for number, line in enumerate(chunk["content"], chunk["offset"]):
            run.lines[number] = line
        run.exit_code = message.get("exitcode", run.exit_code)
        return {}

    def graphql(self, query, given):
        project = {"id": "1", "name": given.get("project"), "entity": {"id": "1", "name": given.get("entity") or USER}}
        if "upsertBucket" in query:
            name = given.get("name") or given["id"]
            run = self.runs.setdefault(name, StoredRun())
            run.fields |= {key: value for key, value in given.items() if value is not None}
            bucket = {"id": name, "name": name, "displayName": run.fields.get("displayName"), "project": project}
            return {"upsertBucket": {"bucket": {**bucket, "config": "{}", "historyLineCount": len(run.lines)}}}
        if "RunResumeStatus" in query:
            return {"model": {**project, "bucket": self._state(given["name"])}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/{given['run']}/{quote(name)}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if "query ArtifactType" in query:
            return {"project": {"artifact": None}}
        if "createArtifact(" in query:  # a table is one too. To say that it is there already saves its upload.
            sequence = {"latestArtifact": {"id": "1"}}
            return {"createArtifact": {"artifact": {"id": "1", "state": "COMMITTED", "artifactSequence": sequence}}}
        viewer = {"id": "1", "entity": USER, "username": USER, "flags": "{}", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}}

    def _state(self, name):
        if (run := self.runs.get(name)) is None:
            return None
        tail = [json.dumps(row) for row in run.history[-1:]]
        state = {"id": name, "name": name, "config": run.fields.get("config", "{}"), "wandbConfig": '{"t": 1}'}
        state |= {"historyLineCount": len(run.lines), "historyTail": json.dumps(tail), "eventsTail": "[]"}
        return {**state, "summaryMetrics": "".join(tail) or "{}", "logLineCount": 0, "eventsLineCount": 0, "tags": []}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(404, {})

    def do_PUT(self):
        content = self._content()
        if self.server.down:
            return self._answer(503, {})
        _, name, path = unquote(self.path).split("/", 2)
        self.server.runs[name].files[path] = content
        self._answer(200, {})

    def do_POST(self):
        content = self._content()
        if self.server.down:
            self._answer(503, {})
        elif self.path.endswith("/file_stream"):
            self._answer(200, self.server.stream(self.path.split("/")[-2], json.loads(content)))
        elif self.path == "/graphql":
            request = json.loads(content)
            self._answer(200, {"data": self.server.graphql(request["query"], request.get("variables") or {})})
        else:
            self._answer(404, {})

    def log_message(self, *args):
        pass

    def _content(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(content) if self.headers.get("Content-Encoding") == "gzip" else content

    def _answer(self, status, body):
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)
