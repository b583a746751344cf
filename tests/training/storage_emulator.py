"""Runs `gcp-storage-emulator`, with two additions that the clients need.

Its server handles one connection at a time, and blocks on the idle connections that gcsfs leaves open. It also omits
the generation header and the `ifGenerationMatch` precondition, with which TensorStore updates a manifest.
"""

import sys
import threading
from functools import partial
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers.buckets import create_bucket
from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage


class Handler(RequestHandler):
    lock = threading.Lock()  # `Storage` is not thread-safe.

    def handle(self):
        if self.rfile.peek(1):
            with self.lock:
                super().handle()

    def get_query(self):
        return dict(parse_qsl(urlsplit(self.path).query))

    def get_generation(self):
        """Returns the generation of the requested object, or "0" if it does not exist."""
        bucket, _, name = urlsplit(self.path).path.partition("/b/")[2].partition("/o")
        try:
            return self.storage.get_file_obj(bucket, self.get_query().get("name") or unquote(name[1:]))["generation"]
        except NotFound:
            return "0"

    def end_headers(self):
        if self.get_query().get("alt") == "media" and (generation := self.get_generation()) != "0":
            self.send_header("x-goog-generation", generation)
        super().end_headers()

    def do_POST(self):
        if self.get_query().get("ifGenerationMatch") in (None, self.get_generation()):
            super().do_POST()
        else:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(HTTPStatus.PRECONDITION_FAILED)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # gcsfs cancels requests, and tests kill clients.
            super().handle_error(request, client_address)


if __name__ == "__main__":
    port, bucket = sys.argv[1:]
    storage = Storage(use_memory_fs=True)
    create_bucket(bucket, storage)
    Server(("127.0.0.1", int(port)), partial(Handler, storage)).serve_forever()
