"""A signed gfx950 set on MinIO: real hipcc in a container, real cosign, and someone who changes each file in turn."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.helpers.manual import ROOT
from tests.helpers.projects import EXAMPLES, write_recipe, write_settings
from tests.helpers.signing import keys_ending, set_signing, swap
from tests.helpers.stores import contents, overwrite
from tests.helpers.wheels import make_wheel

TAG = "here-gfx950-v1.0.0"
KINDS = (
    *(".whl", ".metadata", ".build.json", ".kernels.json.gz", ".trail.zip", ".debug", "tool.txt"),
    *(".provenance.dsse.json", ".voucher.dsse.json", ".result.dsse.json", "release.dsse.json", f"releases/{TAG}.json"),
    *("requirements.txt", "pylock.toml", "manifest.json", "simple/", "simple/index.html", f"{TAG}/index.html", ".py"),
)


def changed(data):
    """As little as can be: one letter, in what is otherwise the same JSON, page or archive."""
    if data.startswith(b'{"tag"'):
        return data.replace(b'"no GPU"', b'"no gpu"')
    middle = re.compile(rb"[a-y]").search(data, len(data) // 2).start()
    return data[:middle] + bytes([data[middle] + 1]) + data[middle + 1 :]


def restore(store, whole, touched):
    for key in touched:
        if key in whole:
            overwrite(store, key, whole[key])
        else:
            store.delete(key)


def cosign_accepts(cosign, wheel):
    """By each line that the docs show."""
    lines = re.findall(r"^cosign .*", (ROOT / "docs/signing.md").read_text(), re.MULTILINE)
    env = {
        "PATH": f"{Path(cosign).parent}:{os.environ['PATH']}",
        "HOME": str(Path.cwd()),
        "WHEEL": wheel,
        "TAG": f"mirror/{TAG}",
    }
    return [
        subprocess.run(["unshare", "--net", "--map-root-user", "sh", "-c", line], env=env).returncode == 0
        for line in lines
    ]


def test_every_change_is_seen_and_the_set_is_built_again_from_the_store(shelf, bucket, podman, rocm_image, cosign):
    shutil.copytree(EXAMPLES / "hip_example", "recipes/hip_example")
    write_recipe(
        "tool", varies=[], build={"command": ["sh", "-c", "echo a tool > tool.txt"]}, output={"assets": ["tool.txt"]}
    )
    looks_for_key = "import glob; assert not glob.glob('/shelf/*/*.key')"
    ready = make_wheel(".", "ready", files={"ready.py": looks_for_key}, requires=["six"])
    declared = {"archs": ["gfx950"], "recipes": ["hip_example", "tool"], "include": [str(ready)]}
    write_settings(
        {"image": rocm_image, "engine": "podman", **declared}, recipe={"hip_example": {"repair": {"split_debug": True}}}
    )
    set_signing()
    shelf("ship", "v1.0.0", "--allow-untested", "no GPU")
    files = shelf("release", "show", TAG, "--json").json["files"]
    assert sorted(file["kind"] for file in files) == ["asset", "dependency", "wheel", "wheel"]
    shelf("release", "verify", TAG)

    whole = contents(bucket)
    own = [key for key in whole if re.match(rf"{TAG}/|here-gfx950/(blobs|checks|releases)/", key)]
    assert all(any(key.endswith(kind) for key in own) for kind in KINDS)
    for key in own:
        touched = swap(bucket, key, changed(whole[key]), whole)
        assert not shelf("release", "verify", TAG, "--json", code=1).json["verified"], key
        restore(bucket, whole, touched)
    shelf("release", "verify", TAG)

    set_signing("new", ["ci", "new"])
    shelf("release", "sign", TAG)
    shelf("sync", bucket.location, "mirror")
    (wheel,) = Path("mirror").glob("*/blobs/*/hip_example-*.whl")
    assert cosign_accepts(cosign, str(wheel)) == [True, True]
    wheel.chmod(0o644)
    wheel.write_bytes(changed(wheel.read_bytes()))
    assert cosign_accepts(cosign, str(wheel)) == [False, False]

    shutil.move("recipes/hip_example/src", "source")
    shutil.rmtree("recipes/hip_example")
    done = shelf("reproduce", TAG, "hip-example", "--source", "source")
    assert "warning" not in done.err
    assert "1 of its 3 files have been reproduced" in shelf("release", "show", TAG).out
    shelf("release", "verify", TAG)


def test_a_changed_object_is_compiled_again(shelf, build, bucket, project, monkeypatch, tmp_path):
    set_signing()
    recipe = write_recipe()
    build()
    (key,) = (key for key in keys_ending(bucket, "", "_private/objects/") if not key.endswith(".json"))
    (listing,) = keys_ending(bucket, ".json", "_private/objects/")
    forged = changed(bucket.read(key).data)
    swap(bucket, key, forged)
    envelope = json.loads(bucket.read(listing).data)
    listed = base64.b64decode(envelope["payload"]).replace(
        key[-64:].encode(), hashlib.sha256(forged).hexdigest().encode()
    )
    overwrite(bucket, listing, json.dumps(envelope | {"payload": base64.b64encode(listed).decode()}).encode())

    monkeypatch.setenv("SHELF_COMPILER_CACHE_DIR", str(tmp_path / "cold"))
    (recipe / "src/note").write_text("changed")
    built = shelf("build", "demo", "--arch", "gfx950", "--json")
    assert "does not match what it signs, so its units are compiled again" in built.err
    assert built.json["cells"][0]["usage"]["cache_hits"] == 0


@pytest.mark.parametrize(
    "volume", [["-v", "{}:/project:ro"], ["--volume={}:/p"], ["--mount", "type=bind,src={},dst=/p"]]
)
def test_a_volume_that_holds_the_key_is_refused(shelf, rocm_image, volume):
    write_recipe()
    arguments = [word.format(Path.cwd().parent) for word in volume]
    write_settings({"image": rocm_image, "engine": "podman", "engine_args": arguments})
    set_signing()
    assert "holds the signing key" in shelf("build", "demo", "--arch", "gfx950", code=2).err
