"""Rust with no network: real cargo, against a registry on loopback."""

import hashlib
import io
import json
import os
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from shelf.config.catalog import load_recipe
from shelf.config.settings import load_settings
from tests.helpers.projects import answer_of, commit_all, member, wheel_of, write_recipe, write_settings
from tests.helpers.stand_ins import write_files
from tests.rig import conda
from tests.rig.cache import run

LIBRARY = '[package]\nname = "{}"\nversion = "{}"\nedition = "2021"\n[lib]\npath = "lib.rs"\n'
MANIFEST = LIBRARY.format("demo", "1.0.0") + 'crate-type = ["cdylib"]\n[dependencies]\n'
BUILD = "cargo build --release --target-dir target; cp target/release/libdemo.so out/demo.so"


class Registry(ThreadingHTTPServer):
    """cargo's sparse protocol is plain files."""

    def __init__(self):
        self.folder, self.requests = Path("registry").absolute(), []

        class Handler(SimpleHTTPRequestHandler):
            def log_request(handler, *_):
                self.requests.append(handler.path)

            def send_head(handler):
                del handler.headers["If-Modified-Since"]  # a file can change within a second
                return super().send_head()

        super().__init__(("127.0.0.1", 0), partial(Handler, directory=self.folder))
        self.url = f"http://127.0.0.1:{self.server_port}/"
        write_files(self.folder, {"config.json": json.dumps({"dl": self.url + "{crate}-{version}.crate"})})

    def publish(self, version, value):
        crate = self.folder / f"part-{version}.crate"
        files = {"Cargo.toml": LIBRARY.format("part", version), "lib.rs": f"pub const VALUE: i32 = {value};"}
        with tarfile.open(crate, "w:gz") as archive:
            for name, text in files.items():
                entry = tarfile.TarInfo(f"part-{version}/{name}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        digest = hashlib.sha256(crate.read_bytes()).hexdigest()
        (self.folder / "pa/rt").mkdir(parents=True, exist_ok=True)
        with (self.folder / "pa/rt/part").open("a") as index:
            print(
                json.dumps({"name": "part", "vers": version, "deps": [], "cksum": digest, "features": {}}), file=index
            )


@pytest.fixture
def registry(project, cargo, monkeypatch):
    """It stands in for the public one, as a mirror would."""
    with Registry() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mirror = f'source.crates-io.replace-with = "mirror"\nsource.mirror.registry = "sparse+{server.url}"\n'
        write_files("cargo-home", {"config.toml": f"{mirror}net.retry = 0\n"})
        monkeypatch.setenv("CARGO_HOME", str(Path("cargo-home").absolute()))
        monkeypatch.setenv("PATH", str(cargo.parent), prepend=os.pathsep)
        monkeypatch.setenv("SHELF_CACHE_DIR", str(Path("cache").absolute()))
        server.publish("1.0.0", 10)
        yield server
        server.shutdown()


def rust_recipe(sum_of, dependencies='part = "1"', files=None, **build):
    code = f'#[no_mangle] pub extern "C" fn answer() -> i32 {{ {sum_of} }}'
    write_recipe(
        script=BUILD, files={"Cargo.toml": MANIFEST + dependencies, "lib.rs": code, **(files or {})}, build=build
    )


def lock_of(cell):
    record = json.loads(member(wheel_of(cell), "shelf-build.json"))
    assert not record["had_network"]
    return record["lock_files"]["Cargo.lock"]


def test_crates_are_fetched_first_and_stay_locked_on_any_machine_until_an_upgrade(build, registry, monkeypatch):
    write_files("kit", {"Cargo.toml": LIBRARY.format("kit", "0.1.0"), "lib.rs": "pub const VALUE: i32 = 100;"})
    commit_all("kit")
    dependencies = f'part = "1"\nkit.git = "{Path("kit").absolute().as_uri()}"'
    rust_recipe("part::VALUE + kit::VALUE", dependencies)
    (first,) = build()
    assert answer_of(wheel_of(first)) == 110 and 'name = "part"\nversion = "1.0.0"' in lock_of(first)

    registry.publish("1.1.0", 20)
    monkeypatch.setenv("SHELF_CACHE_DIR", str(Path("another machine").absolute()))
    rust_recipe("part::VALUE + kit::VALUE + 1", dependencies)
    (second,) = build()
    assert (answer_of(wheel_of(second)), lock_of(second)) == (111, lock_of(first))

    (upgraded,) = build("demo", "--upgrade-requirements")
    assert answer_of(wheel_of(upgraded)) == 121

    rust_recipe("part::VALUE", files={"Cargo.lock": lock_of(first)}, dependencies=dependencies)
    assert answer_of(wheel_of(*build())) == 10  # the source's own lock comes before the last build's


def test_after_a_fetch_no_build_asks_the_registry(shelf, build, registry):
    rust_recipe("part::VALUE")
    shelf("fetch", "demo", "--arch", "gfx950")
    registry.requests.clear()
    build("demo", "--offline")
    rust_recipe("part::VALUE + 1")
    assert answer_of(wheel_of(*build("demo", "--offline"))) == 11
    assert not registry.requests


def test_a_crate_that_cannot_be_had_is_named_before_the_compile(build, registry):
    rust_recipe("0", 'part = "2"')
    failure = build(code=1)[0]["failure"]
    assert failure["phase"] == "requirements" and "part" in failure["message"] and "crates = []" in failure["hint"]

    rust_recipe("0", crates="rust/Cargo.toml")
    assert "the source has no rust/Cargo.toml" in build(code=2)[0]["failure"]["message"]


def test_in_an_image_a_workspace_gets_this_machines_registries(build, registry, cargo, rocm_image):
    rust = run("rustc", "--print", "sysroot").strip()
    if rust == "/usr":  # Debian's cannot be carried into an image
        rust = conda.environment("rust")
    image = {"image": rocm_image, "engine": "podman", "engine_args": [f"--volume={rust}:{rust}:ro"]}
    write_settings({**image, "env": {"PATH": f"/opt/venv/bin:/usr/bin:{rust}/bin"}})
    write_files("cargo-home", {"config.toml": f'registries.own.index = "sparse+{registry.url}"'})
    folder = write_recipe(
        script=f"cd bindings; mkdir out; {BUILD}; cp out/* ../out", build={"crates": "bindings/Cargo.toml"}
    )
    files = {"Cargo.toml": 'workspace.members = ["bindings"]'}
    files["bindings/Cargo.toml"] = MANIFEST + 'part = { version = "1", registry = "own" }'
    files["bindings/lib.rs"] = '#[no_mangle] pub extern "C" fn answer() -> i32 { part::VALUE }'
    write_files(folder / "src", files)

    (cell,) = build()

    assert answer_of(wheel_of(cell)) == 10 and registry.url in lock_of(cell)


@pytest.mark.parametrize("name", ["sglang_router", "sgl_model_gateway"])
def test_the_shipped_rust_recipes_compile_with_no_network(name):
    build = load_recipe(name, load_settings()).build
    assert (build.crates, build.network) == (["Cargo.toml"], False)
