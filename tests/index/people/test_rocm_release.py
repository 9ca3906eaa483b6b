"""A release from the ROCm image, with torch, two Pythons and a dependency, wherever its pages can be read."""

import os
from contextlib import contextmanager
from pathlib import Path

from shelf_index.stores import open_location
from tests.helpers.browsing import copied, cut_off, rows, run_line, texts
from tests.helpers.projects import wait_until, write_recipe, write_settings
from tests.helpers.servers import nginx_with, serving
from tests.helpers.stores import Venv
from tests.helpers.wheels import make_wheel
from tests.rig.daemons import LOOPBACK, free_port
from tests.rig.images import ROCM_PYTHONS

CHANNEL = "here-gfx950"
OLD, TAG, STABLE = (f"{CHANNEL}-{name}" for name in ("v1.0.0", "v1.0.1", "stable"))
KERNEL = "#include <hip/hip_runtime.h>\n__global__ void fill(float* out) { out[threadIdx.x] = out[0] * TILE; }\n"
WITH_HIP = "hipcc --offload-arch=$ARCH $FLAGS -fPIC -c k.hip -o k.o; gcc -shared k.o -lamdhip64 -o out/libkernels.so"
WITH_TORCH = """
libraries=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')/lib
echo 'int answer(void) { return 42; }' > a.c; gcc -fPIC -c a.c
gcc -shared a.o -L$libraries -Wl,--no-as-needed -lc10 -o out/libops.so
"""


def release_twice(shelf, image):
    """Only the image's own Python has torch, so only the kernels are built for both."""
    write_settings({"image": image, "engine": "podman"})
    write_recipe("ops", WITH_TORCH, needs="torch", varies=["python"], build={"env": {"REQUIRES": "inflection"}})
    shelf("build", "ops", "--arch", "gfx950")
    for tag, flags in ((OLD, "-O2 -DTILE=1"), (TAG, "-O3 -DTILE=64")):
        env = {"ARCH": "{arch}", "FLAGS": flags}
        write_recipe("kernels", WITH_HIP, {"k.hip": KERNEL}, needs="rocm", build={"env": env})
        shelf("build", "kernels", "--arch", "gfx950", "--python", ",".join(ROCM_PYTHONS))
        shelf("release", "create", tag)
    shelf("release", "point", STABLE, OLD)


def read_through(page, base):
    page.goto(f"{base}/index.html")
    assert [row[:3] for row in rows(page, ".releases")] == [[TAG, "sound", "v1.0.x"], [OLD, "sound", "stable"]]
    page.get_by_role("link", name="stable").click()
    page.locator("#comparison article").first.wait_for()
    flags = ["env.FLAGS", "-O2 -DTILE=1 → -O3 -DTILE=64"]
    assert (rows(page, "#comparison").count(flags), cut_off(page)) == (2, {})

    page.locator("#comparison").get_by_role("link", name=TAG).click()
    assert texts(page, "#soundness b") == ["Today: sound"]
    assert (rows(page, "#changes").count(flags), cut_off(page)) == (2, {})
    assert sorted((row[0], row[2], row[3], row[-1]) for row in rows(page, "#packages")) == [
        *(("kernels", python, "gfx950", "load passed") for python in sorted(ROCM_PYTHONS)),
        ("ops", ROCM_PYTHONS[0], "none", "load passed"),
    ]
    assert any(text.startswith("torch 2.") for text in texts(page, "dl div"))
    page.locator("#others").get_by_role("link", name="inflection").click()
    page.get_by_role("navigation").get_by_role("link", name="inflection").click()
    assert (texts(page, "#builds [data-holders] a"), cut_off(page)) == ([TAG, "v1.0.x", OLD, "stable"], {})


@contextmanager
def behind_a_prefix(folder):
    """Each of the two must be told the other's address, so the server's port is chosen first."""
    port = free_port()
    with (
        nginx_with(f"location /shelf/ {{ proxy_pass http://{LOOPBACK}:{port}/; }}", folder) as proxy,
        serving("--port", str(port), env={"SHELF_PUBLIC_URL": f"{proxy}/shelf"}),
    ):
        yield f"{proxy}/shelf"


def test_from_a_folder_from_minio_and_from_a_server_behind_a_token_and_a_prefix(
    shelf, open_page, rocm_torch_image, minio, monkeypatch, tmp_path
):
    release_twice(shelf, rocm_torch_image)
    read_through(open_page(color_scheme="dark"), Path(".shelf/store").absolute().as_uri())

    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    bucket = open_location(f"s3://{minio.new_bucket(public=True)}/shelf")
    shelf("sync", ".shelf/store", bucket.location)
    read_through(open_page(), bucket.url)

    token = shelf("token", "create", "browser").out.strip()
    with behind_a_prefix(tmp_path) as base:
        page = open_page(http_credentials={"username": "__token__", "password": token})
        read_through(page, base)

        # This machine's Python is not the image's, so the lines are tried on a wheel for any.
        shelf("publish", make_wheel("dist", "anywhere"), "-c", CHANNEL)
        wait_until(lambda: "anywhere-1.0" in page.goto(f"{base}/{CHANNEL}/").text())  # the server lags by seconds
        install, login = copied(page), texts(page, "pre")[-1]
        (tmp_path / ".netrc").write_text(login.replace("TOKEN", token))
        venv = Venv(tmp_path / "venv", "pip")
        run_line(install, venv, HOME=os.fspath(tmp_path))
        assert venv.versions() == {"anywhere": "1.0"}
