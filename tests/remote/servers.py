"""Servers on loopback: SeaweedFS, a proxy that stops mid-transfer, and an HTTPS file server."""

import contextlib
import hashlib
import json
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import s3fs

from tests.helpers import wait_until

HOST = "127.0.0.1"
BUCKET, ACCESS_KEY, SECRET_KEY = "photos-bucket", "test-access-key", "test-secret-key"


@contextlib.contextmanager
def run_seaweedfs(directory):
    """Start an S3 server that has `BUCKET`, and yield its port and a file system for it."""
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("master", "volume", "filer", "s3")
    flags = [f"{service}.port{suffix}" for service in services for suffix in ("", ".grpc")]
    with contextlib.ExitStack() as stack:
        ports = {
            flag: stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            for flag in flags
        }
    options = ports | {
        "ip": HOST,
        "ip.bind": HOST,
        "dir": directory,
        "master.peers": "none",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": "1MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
    port, log_path = ports["s3.port"], directory / "server.log"

    def is_listening():
        assert process.poll() is None, log_path.read_text()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    with (
        log_path.open("w") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(is_listening)
            filesystem = s3fs.S3FileSystem(
                endpoint_url=f"http://{HOST}:{port}",
                key=ACCESS_KEY,
                secret=SECRET_KEY,
                use_listings_cache=False,
                skip_instance_cache=True,
            )
            filesystem.call_s3("create_bucket", Bucket=BUCKET)
            yield port, filesystem
        finally:
            process.kill()


@contextlib.contextmanager
def serve_in_background(server):
    """Run `server` in a thread, and yield it."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class StoppingProxy(socketserver.ThreadingTCPServer):
    """Forwards to `target_port`, and counts the requests that contain `pattern`.

    After `max_count` of them it drops every connection, as a server that has stopped does.
    """

    daemon_threads = True

    def __init__(self, target_port):
        super().__init__((HOST, 0), None)
        self.target_port, self.lock = target_port, threading.Lock()
        self.reset(b"GET /")

    def reset(self, pattern, max_count=float("inf")):
        self.pattern, self.max_count, self.count = pattern, max_count, 0

    def finish_request(self, request, client_address):
        with (
            socket.create_connection((HOST, self.target_port)) as target,
            contextlib.suppress(ConnectionError),
        ):
            while True:
                source = select.select([request, target], [], [])[0][0]
                if not (data := source.recv(2**16)):
                    return
                if source is request:
                    with self.lock:
                        self.count += self.pattern in data
                        if self.count > self.max_count:
                            return
                (target if source is request else request).sendall(data)


class FileServer(ThreadingHTTPServer):
    """Serves `content` over TLS at every path.

    Attributes:
        credential: Text that the path or the Authorization header must contain.
        max_body_bytes: The number of bytes after which a response is truncated.
        offsets: The first byte that each GET request asked for.
    """

    def __init__(self, certificate):
        super().__init__((HOST, 0), _FileHandler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.address = f"{HOST}:{self.server_port}"
        self.content, self.credential, self.max_body_bytes, self.offsets = b"", "", None, []
        self.has_etag = self.supports_ranges = True


class _FileHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._send_headers(0)

    def do_GET(self):
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.server.offsets.append(offset)
        body = self._send_headers(offset if self.server.supports_ranges else 0)
        self.wfile.write(body[: self.server.max_body_bytes])

    def log_message(self, *arguments):
        pass

    def _send_headers(self, offset):
        """Send the status and the headers, and return the body."""
        server = self.server
        is_allowed = server.credential in self.path + self.headers.get("Authorization", "")
        body = server.content[offset:] if is_allowed else b""
        self.send_response((206 if offset else 200) if is_allowed else 403)
        self.send_header("Content-Length", str(len(body)))
        if server.has_etag:
            self.send_header("ETag", f'"{hashlib.sha256(server.content).hexdigest()}"')
        self.end_headers()
        return body
