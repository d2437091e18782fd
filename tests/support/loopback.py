"""A plain HTTP server on loopback, to stand in for a service."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(answer):
    """`answer(method, path, body)` returns the status, the content type and the body. Yields the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            status, kind, body = answer(
                self.command, self.path, self.rfile.read(int(self.headers["Content-Length"] or 0))
            )
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_DELETE = respond

        def handle(self):
            if self.rfile.peek(1)[:1].isalpha():  # some clients try TLS first
                super().handle()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
