"""An OpenAI-compatible server on loopback, which records its requests and gives set replies."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def respond(self, status, kind, *pieces):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece.encode())

    def do_GET(self):
        self.respond(
            200, "application/json", json.dumps({"data": [{"id": "big", "max_model_len": self.server.context}]})
        )

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, dict(self.headers), body))
        if server.failure:
            return self.respond(*server.failure)
        if server.stalls:
            self.connection.settimeout(30)
            server.hung_up.append(self.connection.recv(1) == b"")
            return None
        text, own = server.reply(body), {"id": "1", "created": 0, "model": body["model"]}
        if not body.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            return self.respond(200, "application/json", json.dumps(own | {"choices": [choice]}))
        time.sleep(0.01)
        deltas = [({"content": text[:9]}, None), ({"content": text[9:]}, None), ({}, "stop")]
        chunks = (own | {"choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas)
        return self.respond(
            200, "text/event-stream", *(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))
        )


@contextmanager
def mock_upstream(reply):
    """`reply` maps a request's body to its text."""
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reply, server.requests, server.hung_up = reply, [], []
        server.failure, server.stalls, server.context = None, False, 100_000
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
