"""A stand-in for W&B's host on loopback: just enough of it for `wandb sync` of one run."""

import gzip
import http.server
import json
import threading
from contextlib import contextmanager

HISTORY = "wandb-history.jsonl"


@contextmanager
def wandb_host():
    """Yield the environment that leads to the host, and its history by line number."""
    rows, run = {}, {}

    def answer(query, variables):
        if "upsertBucket" in query:
            project = {"id": "p", "name": "cl-lightning", "entity": {"id": "e", "name": "team"}}
            run.update(id="r", name=variables.get("name") or run["name"], project=project)
            return {"upsertBucket": {"bucket": run}}
        if "RunResumeStatus" in query and run:
            tail = json.dumps([json.dumps(rows[max(rows)])])
            status = {"historyLineCount": len(rows), "historyTail": tail, "eventsTail": "[]"}
            status |= {"summaryMetrics": "{}", "config": "{}", "wandbConfig": '{"t": 1}'}
            status |= {"eventsLineCount": 0, "logLineCount": 0}
            return {"model": {"bucket": run | status}}
        if "createArtifact(" in query:  # The tables, which it claims to have.
            return {"createArtifact": {"artifact": {"id": "a", "state": "COMMITTED"}}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": []}}
        return {"viewer": {"id": "u", "entity": "team"}} if "viewer" in query else {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path.endswith(("file_stream", "graphql")):
                zipped = self.headers["Content-Encoding"] == "gzip"
                request = json.loads(gzip.decompress(body) if zipped else body)
            else:
                request = {}
            if chunk := (request.get("files") or {}).get(HISTORY):
                rows.update(enumerate(map(json.loads, chunk["content"]), chunk["offset"]))
            data = answer(request.get("query", ""), request.get("variables") or {})
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": data}).encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield {"WANDB_BASE_URL": address, "WANDB_API_KEY": "0" * 40, "WANDB_MODE": "online"}, rows
        server.shutdown()
