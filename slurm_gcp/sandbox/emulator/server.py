"""The HTTP server."""

import socket
import socketserver
import ssl
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from slurm_gcp.sandbox.emulator.api import Api
from slurm_gcp.sandbox.emulator.errors import bad_request
from slurm_gcp.sandbox.emulator.messages import Answer, HttpRequest

MAX_BODY_BYTES = 32 * 2**20


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 4096
    daemon_threads = True

    def __init__(self, api: Api) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.api = api
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.tls: ssl.SSLContext | None = None
        self._connections: set[socket.socket] = set()
        self._threads_to_join = [
            threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True),
            threading.Thread(target=api.cloud.clock.run, daemon=True),
        ]
        for thread in self._threads_to_join:
            thread.start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.api.faults.clear(for_good=True)
        self.api.cloud.clock.stop()
        for thread in self._threads_to_join:
            thread.join()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self.tls:
            # The handshake waits for the connection's own thread.
            connection = self.tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        return connection, address

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exc_info()[1]
        # A client may be killed at any point, or distrust our certificate.
        if isinstance(error, Exception) and not isinstance(error, ConnectionError | ssl.SSLError):
            self.api.cloud.clock.report_crash(error)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def _respond(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = headers.get("content-length", "0")
        if not length.isdecimal() or len(length) > 10 or int(length) > MAX_BODY_BYTES:
            refusal = bad_request(f"Content-Length must be at most {MAX_BODY_BYTES}.")
            self.wfile.write(Answer.refusing(refusal).encode())
            self.close_connection = True
            return
        body = self.rfile.read(int(length))
        request = HttpRequest(self.command, self.path, headers, body)
        answer = self.server.api.answer(request) if len(body) == int(length) else None
        if answer is None:
            self.close_connection = True
        elif answer.trickles:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
            while True:  # Until the connection is closed, by either side.
                self.wfile.write(b" ")
                time.sleep(0.1)
        else:
            accepted = "gzip" in headers.get("accept-encoding", "")
            packed = accepted and self.server.api.cloud.switches.gzips_and_chunks
            self.wfile.write(answer.encode(packed=packed))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _respond

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet: calls are recorded by the API."""
