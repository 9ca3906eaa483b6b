"""The server's image and unit, and an image that is built from a server with a token."""

import re
import subprocess
import uuid
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests

from shelf.support.pip_config import pip_settings
from tests.helpers.servers import JSON, eventually, login, nginx_with, uv_publish
from tests.helpers.stores import BIN, CHANNEL, UNCHECKED, publish_build
from tests.helpers.wheels import make_wheel
from tests.rig import debian
from tests.rig.cache import run, which

ROOT = Path(__file__).parents[3]
FETCH = "import requests, sys; print(requests.get(sys.argv[1], auth=('__token__', sys.argv[2])).text)"


@pytest.fixture
def image(podman):
    name = f"localhost/shelf-test-{uuid.uuid4().hex[:12]}"
    yield name
    run(podman, "rmi", "--force", "--ignore", name)


def build(podman, image, *arguments):
    return run(podman, "build", "--pull=never", "--network=host", "--layers=false", "-t", image, *arguments)


def host_index(folder):
    """Mounts that send the pip of a build to the index that this machine's pip uses."""
    settings = {key: value for key, value in pip_settings().items() if key in ("index-url", "cert", "proxy")}
    (folder / "pip.conf").write_text("[global]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items()))
    mounts = [f"--volume={folder}/pip.conf:/etc/pip.conf:ro"]
    return mounts + [f"--volume={path}:{path}:ro" for key, path in settings.items() if key == "cert"]


def test_the_image_serves_a_store_that_has_a_token(podman, rocm_image, image, store, new_token, tmp_path):
    entry = publish_build(store)
    recipe = ["--format=docker", f"--build-arg=BASE={rocm_image}", "-f", ROOT / "index/deploy/Dockerfile", ROOT]
    build(podman, image, *host_index(tmp_path), *recipe)
    start = [podman, "run", "--network=none", f"--volume={store.location}:/store:ro", "-e", "SHELF_STORE=/store"]
    refused = subprocess.run([*start, "--rm", image], capture_output=True, text=True)
    assert (refused.returncode, "has no tokens" in refused.stderr) == (2, True)

    token = new_token("images")
    container = run(*start, "--detach", image).strip()
    eventually(lambda: subprocess.run([podman, "healthcheck", "run", container], capture_output=True).returncode == 0)
    url = f"http://127.0.0.1:8080/{CHANNEL}/"
    assert entry.filename in run(podman, "exec", container, "python3", "-c", FETCH, url, token)
    run(podman, "stop", container)
    ended = run(podman, "inspect", "--format={{.State.ExitCode}} as {{.Config.User}}", container)
    assert ended.strip() == "0 as 65532:65532"


def test_a_build_with_a_secret_mount_keeps_the_token_out_of_the_image(
    shelf, podman, rocm_image, image, store, serve, new_token, monkeypatch, tmp_path
):
    publish_build(store, "apex", "1.0+lab.1", python="py3")
    shelf("release", "create", UNCHECKED, f"{CHANNEL}-v1.0")
    token = new_token("images")
    monkeypatch.setenv("SHELF_PUBLIC_URL", serve().url)
    (context := tmp_path / "context").mkdir()
    lines = shelf("release", "dockerfile", f"{CHANNEL}-v1.0", "--secret").out
    (context / "Dockerfile").write_text(f"FROM {rocm_image}\n{lines}")
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login __token__ password {token}\n")
    log = build(podman, image, f"--secret=id=netrc,src={tmp_path}/netrc", context)

    look = "python3 -c 'import apex; print(apex.__version__)'; grep -rls -e \"$0\" /run /root /tmp /opt/venv /etc; true"
    assert run(podman, "run", "--rm", "--network=none", image, "sh", "-c", look, token) == "1.0+lab.1\n"
    assert token not in log + run(podman, "inspect", image)


def test_behind_the_documented_proxy_and_under_a_prefix(store, serve, new_token, nginx, tmp_path):
    token, server = new_token("ci", "--upload"), serve()
    example = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/serve.md").read_text(), re.DOTALL)[1]
    with nginx_with(example.replace("http://127.0.0.1:8080", server.url), tmp_path) as proxy:
        base, wheel = f"{proxy}/shelf/{CHANNEL}", make_wheel("dist", "my_ops", "1.0+lab")
        assert uv_publish(f"{base}/upload/", token, wheel)[0] == 0
        page = requests.get(f"{base}/simple/My.Ops", auth=login(token), headers={"Accept": JSON})
        assert page.url == f"{base}/simple/my-ops/"
        file = requests.get(urljoin(page.url, page.json()["files"][0]["url"]), auth=login(token))
        assert file.content == wheel.read_bytes()


@pytest.mark.rig
def test_systemd_accepts_the_unit(tmp_path):
    if not which("systemd-analyze"):
        debian.install("systemd")
    unit = tmp_path / "shelf.service"
    unit.write_text((ROOT / "index/deploy/shelf.service").read_text().replace("/opt/shelf/bin", str(BIN)))
    done = subprocess.run([which("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (done.returncode, "shelf.service" in done.stdout + done.stderr) == (0, False), done.stderr
