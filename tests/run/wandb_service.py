"""As much of wandb's service as its client needs, on loopback. It keeps whatever it is sent, doubles included."""

import gzip
import json
import re
import threading
import uuid
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "k" * 40


class Service(ThreadingHTTPServer):
    """`fault` is None, `hang`, or a function that gives an HTTP status to refuse a request with, or else None."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.files = defaultdict(dict), defaultdict(lambda: defaultdict(list))
        self.artifacts, self.uploads, self.requests = {}, {}, 0
        self.fault, self.closing = None, threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that is killed breaks its connections."""

    def history(self, run):
        return [json.loads(line) for line in self.files[run]["wandb-history.jsonl"]]

    def summary(self, run):
        return json.loads([*["{}"], *self.files[run]["wandb-summary.json"]][-1])

    def stream(self, run, body):
        for name, part in body.get("files", {}).items():
            self.files[run][name] += part["content"]
        self.runs[run] |= {key: body[key] for key in ("exitcode",) if key in body}
        return {"exitcode": None, "limits": {}}

    def graphql(self, operation, variables):
        answer = getattr(self, operation, None)
        return {"data": answer(**variables.get("input", variables)) if answer else {}}

    def Viewer(self, **_):
        return {"viewer": {"id": "u", "entity": "lab", "username": "lab", "flags": "{}", "teams": {"edges": []}}}

    def RunResumeStatus(self, name, **_):
        if name not in self.runs:
            return {"model": {"bucket": None}}
        history = self.files[name]["wandb-history.jsonl"]
        bucket = {
            "id": name,
            "name": name,
            "summaryMetrics": json.dumps(self.summary(name)),
            "historyLineCount": len(history),
            "historyTail": json.dumps(history[-1:]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "config": "{}",
            "tags": [],
            "wandbConfig": '{"t": 1}',
        }
        return {"model": {"bucket": bucket}}

    def UpsertBucket(self, **given):
        name = given.get("name") or given["id"]
        self.runs[name] |= {key: value for key, value in given.items() if value is not None}
        project = {"id": "p", "name": self.runs[name]["project"], "entity": {"id": "e", "name": "lab"}}
        return {"upsertBucket": {"bucket": {"id": name, "name": name, "displayName": name, "project": project}}}

    def CreateRunFiles(self, run, files, **_):
        slots = [{"name": name, "uploadUrl": f"{self.url}/upload/{run}/{name}"} for name in files]
        return {"createRunFiles": {"runID": run, "uploadHeaders": [], "files": slots}}

    def ArtifactType(self, **_):
        return {"project": None}

    def ArtifactByID(self, id, **_):
        project = {"id": "p", "internalId": "p", "name": "rlexp", "entity": {"name": "lab"}}
        artifact = dict.fromkeys(("description", "metadata", "historyStep", "commitHash", "updatedAt"))
        artifact |= dict.fromkeys(("versionIndex", "ttlDurationSeconds", "size", "fileCount"), 0)
        artifact |= {"id": id, "state": "COMMITTED", "digest": "d", "createdAt": "2026", "ttlIsInherited": True}
        artifact |= {"artifactSequence": {"name": "c", "project": project}, "artifactType": {"name": "model"}}
        return {"artifact": artifact | {"tags": [], "aliases": []}}

    def CreateArtifact(self, **given):
        self.artifacts[key := uuid.uuid4().hex] = given
        artifact = {"id": key, "state": "PENDING", "artifactSequence": {"latestArtifact": None}}
        return {"createArtifact": {"artifact": artifact}}

    def CreateArtifactManifest(self, artifactID, **_):
        file = {"id": "f", "uploadUrl": f"{self.url}/upload/{artifactID}/wandb_manifest", "uploadHeaders": []}
        return {"createArtifactManifest": {"artifactManifest": {"id": artifactID, "file": file}}}

    def CreateArtifactFiles(self, artifactFiles, **_):
        def slot(artifactID, name, **_):
            return {"uploadUrl": f"{self.url}/upload/{artifactID}/{name}", "uploadHeaders": [], "artifact": {"id": "a"}}

        return {"createArtifactFiles": {"files": {"edges": [{"node": slot(**each)} for each in artifactFiles]}}}

    def CommitArtifact(self, artifactID, **_):
        self.artifacts[artifactID]["committed"] = True
        return {"commitArtifact": {"artifact": {"id": artifactID, "digest": "d"}}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service.requests += 1
        while service.fault == "hang" and not service.closing.wait(0.05):
            continue
        status, reply = callable(service.fault) and service.fault(), {}
        if not status:
            body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
            reply = self._answer(body)
        self.send_response(status or 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(data := json.dumps(reply).encode()))
        self.end_headers()
        self.wfile.write(data)

    do_PUT = do_POST

    def _answer(self, body):
        if self.path.startswith("/upload/"):
            self.server.uploads[self.path.removeprefix("/upload/")] = body
        elif self.path.endswith("/file_stream"):
            return self.server.stream(self.path.split("/")[-2], json.loads(body))
        elif self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
            return self.server.graphql(operation, request.get("variables") or {})
        return {}

    def log_message(self, *arguments):
        pass
