"""A real `shelf serve` process, and the real programs that upload to it."""

import os
import re
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests

from tests.helpers.stores import BIN, CHANNEL
from tests.rig import programs
from tests.rig.daemons import LOOPBACK, daemon, free_port

JSON = "application/vnd.pypi.simple.v1+json"
LISTENING = "0A"  # in /proc/net/tcp
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000; default_type text/html;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen {address}; {directives} }}
}}
"""


@dataclass
class Connection:
    is_client: bool  # else it leads to the bucket
    unread: int  # bytes


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log: Path

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def get(self, path, token=None, method="GET", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return requests.request(method, self.url + path, auth=login(token), headers=headers, allow_redirects=False)

    def status(self, path, token=None):
        return self.get(path, token).status_code

    def files(self, project, token=None, name=CHANNEL):
        reply = self.get(f"/{name}/simple/{project}/", token, accept=JSON)
        return reply.json()["files"] if reply.ok else []

    def upload(self, wheel, token, channel=CHANNEL, filename=None, headers=None, **fields):
        content = {"content": (filename or wheel.name, wheel.read_bytes())}
        form = {":action": "file_upload"} | fields
        return requests.post(f"{self.url}/{channel}/upload/", form, files=content, auth=login(token), headers=headers)

    def open_files(self):
        """What each of its descriptors leads to: a path, or socket:[INODE]."""
        targets = []
        for descriptor in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                targets.append(str(descriptor.readlink()))
        return targets

    def connections(self):
        """The TCP connections that it holds."""
        files, connections = set(self.open_files()), []
        for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
            _, here, _, state, queues, *_, inode = line.split()[:10]
            if f"socket:[{inode}]" in files and state != LISTENING:
                port, unread = int(here.partition(":")[2], 16), int(queues.partition(":")[2], 16)
                connections.append(Connection(is_client=port == self.port, unread=unread))
        return connections

    def clients(self):
        return sum(connection.is_client for connection in self.connections())

    def threads(self):
        return len(list(Path(f"/proc/{self.process.pid}/task").iterdir()))

    def with_token(self, token):
        return self.url.replace("//", f"//__token__:{token}@")


def login(token):
    return token and ("__token__", token)


@contextmanager
def serving(*flags, env=None, open_files=None):
    limit = ["prlimit", f"--nofile={open_files}:"] if open_files else []
    with tempfile.NamedTemporaryFile() as output:
        command, log = [*limit, BIN / "shelf", "serve", "--port", "0", *flags], Path(output.name)
        process = subprocess.Popen(command, env=os.environ | (env or {}), stdout=output, stderr=output)
        try:
            eventually(lambda: process.poll() is not None or "Serving" in log.read_text())
            assert process.poll() is None, log.read_text()
            yield Server(re.search(r" at (http://\S+) \(", log.read_text())[1], process, log)
        finally:
            process.terminate()
            process.wait()
        assert "Traceback" not in log.read_text(), log.read_text()


@contextmanager
def nginx_with(directives, folder):
    """One nginx process, whose only server has these directives. Gives its address."""
    address = f"{LOOPBACK}:{free_port()}"
    (folder / "nginx.conf").write_text(NGINX.format(address=address, directives=directives))
    command = [programs.nginx(), "-p", folder, "-e", "stderr", "-c", "nginx.conf"]
    with daemon(*command, log=folder / "nginx.log", ready=(folder / "nginx.pid").exists):
        yield f"http://{address}"


@contextmanager
def running(handler):
    with ThreadingHTTPServer((LOOPBACK, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()


class Files(SimpleHTTPRequestHandler):
    """It knows no ranges."""

    def log_message(self, *_):
        pass


def static_server(folder):
    return running(partial(Files, directory=folder))


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def twine(url, token, *wheels):
    """Gives the exit code, and the output in one line."""
    return _run("twine", "upload", "--repository-url", url, "-u", "__token__", "-p", token, *wheels)


def uv_publish(url, token, *wheels):
    return _run("uv", "publish", "--no-config", "--publish-url", url, "--token", token, *wheels)


def _run(program, *arguments):
    env = os.environ | {"COLUMNS": "1000", "NO_COLOR": "1"}
    done = subprocess.run([BIN / program, *arguments], capture_output=True, text=True, env=env)
    return done.returncode, " ".join((done.stdout + done.stderr).split())
