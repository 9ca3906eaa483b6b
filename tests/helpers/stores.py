"""Stores for tests: filling them, breaking them, racing on them, and installing from them with real pip and uv."""

import hashlib
import html
import multiprocessing
import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urljoin

import pip

from shelf.channels.publish import publish_report
from shelf.cli.app import main
from shelf.wheels.scan import scan_wheel
from shelf_index.errors import StoreError
from shelf_index.stores import ConditionFailed, open_location
from tests.helpers.wheels import make_record, make_wheel

CHANNEL = "lab-gfx950"
PYTHON = f"cp3{sys.version_info.minor}"
TORCH = "2.11.0+rocm10"
UNCHECKED = "--unchecked=these tests have no toolchain"
BIN = Path(sys.executable).parent
PIP_RUNNER = Path(pip.__file__).with_name("__pip-runner__.py")  # what `pip --python` starts, in half the time


def built_wheel(name="apex", version="1.0", python=PYTHON, requires=(), files=None, build=None, **record):
    """A wheel with a build record, as if shelf had built it. `python` is cp312, cp310-abi3 or py3."""
    tag = {"py3": "py3-none-any"}.get(python, f"{python if '-' in python else f'{python}-{python}'}-linux_x86_64")
    key = hashlib.sha256(f"{name} {version} {python} {build}".encode()).hexdigest()
    pins = [f"torch=={record['torch']}"] if record.get("torch") else []
    stamped = make_record(**{"recipe": name, "key": key} | record)
    return make_wheel("dist", name, version, tag, files, [*requires, *pins], stamped, build=build)


def publish_build(store, *args, evidence=(), channel=CHANNEL, **options):
    return publish_report(store, channel, scan_wheel(built_wheel(*args, **options)), evidence)


def page(store, name, project=""):
    return store.read(f"{name}/simple/{project and project + '/'}index.html").data.decode()


def listed(store, name, project=""):
    """The text of each link of an index page."""
    return [html.unescape(text) for text in re.findall(r">([^<>]+)</a>", page(store, name, project))]


def broken_links(store):
    """What index pages and lock files send an installer to, but the store lacks."""
    keys = {info.key for info in store.walk()}
    wanted = set()
    for key in keys:
        if "/simple/" in key:
            for link, attributes in re.findall(r'<a href="([^"#]+)([^>]*)>', store.read(key).data.decode()):
                target = unquote(urljoin(f"/{key}", link))[1:]
                wanted.add(target + "index.html" if target.endswith("/") else target)
                wanted |= {target} if store.slash_keys else set()
                wanted |= {f"{target}.metadata"} if "data-core-metadata" in attributes else set()
        elif key.endswith(("/requirements.txt", "/pylock.toml", "/manifest.json")):
            wanted |= set(map(unquote, re.findall(r'[\w.-]+/blobs/[^\s"]+', store.read(key).data.decode())))
    return sorted(wanted - keys)


def overwrite(store, key, data):
    store.write(key, data, replaces=store.etag(key))


def contents(store):
    return {info.key: store.read(info.key).data for info in store.walk()}


def copy_of(store, data, suffix):
    """A new store beside this one, with these keys."""
    copy = open_location(f"{store.location}-{suffix}")
    for key, content in data.items():
        copy.write(key, content)
    return copy


class Faults:
    """Stands between shelf and a real store. Each write takes effect; what goes wrong is what follows it."""

    def __init__(self, monkeypatch, store):
        self.writes = 0
        self._one_at_a_time = threading.RLock()
        self.reset()
        for name in ("write", "upload", "delete"):
            monkeypatch.setattr(type(store), name, self._wrap(name, getattr(type(store), name)))

    def reset(self, die_after=None, lose_replies=False, before=lambda key: None):
        self.writes, self.die_after, self.lose_replies, self.before = 0, die_after, lose_replies, before

    def _wrap(self, name, real):
        def faulty(store, key, *args, **options):
            self._die_if_due()  # a dead process cleans nothing up
            self.before(key)
            with self._one_at_a_time:  # so that death can come between two writes that were sent together
                self._die_if_due()
                self.writes += 1
                if name == "upload":  # a small upload is one write, which must not be counted twice
                    self.writes -= store.slash_keys
                result = real(store, key, *args, **options)
                self._die_if_due()
            if self.lose_replies and name != "delete":
                raise ConditionFailed(key)
            return result

        return faulty

    def _die_if_due(self):
        if self.die_after is not None and self.writes >= self.die_after:
            raise StoreError("The process died")


def race(commands):
    """Runs each `shelf` command in a process of its own, all starting at one instant. Gives their exit codes."""
    context = multiprocessing.get_context("fork")
    start = context.Barrier(len(commands))

    def run(arguments):
        sys.argv, sys.stderr = ["shelf", *map(str, arguments)], sys.__stderr__
        start.wait()
        main()

    processes = [context.Process(target=run, args=[arguments]) for arguments in commands]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


@dataclass
class Venv:
    """An empty environment, whose installer knows no index but those that it is given."""

    folder: Path
    installer: str  # pip or uv

    def __post_init__(self):
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
        self.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        self.env |= {"UV_NO_CONFIG": "1", "UV_NO_CACHE": "1"}
        self.python = self.folder / "bin/python"
        subprocess.run([BIN / "uv", "venv", "-q", "--python", sys.executable, self.folder], check=True, env=self.env)

    def install(self, *arguments, succeeds=True):
        command = [self.python, PIP_RUNNER, "install"]
        if self.installer == "uv":
            command = [BIN / "uv", "pip", "install", "--python", self.python]
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, env=self.env)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    def seed(self, *wheels):
        """What the image has before the test starts."""
        command = [
            BIN / "uv",
            "pip",
            "install",
            "-q",
            "--python",
            self.python,
            "--no-index",
            "--no-deps",
            "--reinstall",
        ]
        subprocess.run([*command, *wheels], check=True, env=self.env)

    def versions(self):
        found = (path.stem.split("-") for path in self.folder.glob("lib/*/site-packages/*.dist-info"))
        return dict(found)

    def source(self, module):
        return next(self.folder.glob(f"lib/*/site-packages/{module}/__init__.py")).read_text()
