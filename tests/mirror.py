"""Serves the copies of the public files in `../shared` from the loopback address, as `INVARISCOPE_MIRROR` expects."""

import csv
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NEURODECODER = "emeyers/NeuroDecodeR/826e2119a69d7879c3f58c75854272324dead2a7/inst/extdata"


def copies_in(shared):
    """Map the public path of each file that `shared` has a copy of to that copy."""
    with (shared / "public/registry.csv").open() as file:
        listed = {row["path"]: shared / row["copy"] for row in csv.DictReader(file) if row["copy"]}
    return listed | {f"{NEURODECODER}/{copy.name}": copy for copy in (shared / "it-positions").glob("*.Rda")}


@contextmanager
def serving(files):
    """Yield a server with an `address` and the paths that it was `asked` for. `files` maps paths to files or bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path[1:])
            if server.n_refusals:
                server.n_refusals -= 1
                self.send_response(429)
                self.send_header("Retry-After", "0")
                return self.end_headers()
            if (file := files.get(self.path[1:])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(file if isinstance(file, bytes) else file.read_bytes())

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 32

    with Server(("127.0.0.1", 0), Handler) as server:
        server.address, server.asked, server.files = f"http://127.0.0.1:{server.server_port}/", [], files
        server.n_refusals = 0  # so many of the next requests are told to come back later
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
