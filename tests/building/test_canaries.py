"""A secret is planted in every place where a user can write one, and then looked for everywhere."""

import gzip
import io
import sys
import zipfile
from pathlib import Path

import pytest
import zstandard

from tests.helpers.projects import (
    FIXED_HOST,
    LIBRARY,
    commit_all,
    compiles,
    counting,
    stand_in_gpu,
    write_recipe,
    write_settings,
    write_source,
)

CANARY = "canary0123456789"
ADDRESS = f"https://example.invalid/x?token={CANARY}"


def unpacked(data):
    """The bytes, and all that is packed in them."""
    yield data
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from unpacked(archive.read(name))
    elif data.startswith(b"\x1f\x8b"):
        yield from unpacked(gzip.decompress(data))
    elif data.startswith(b"\xcc\xac"):
        yield zstandard.ZstdDecompressor().decompressobj().decompress(data[data.index(zstandard.FRAME_HEADER) :])


def holding_a_canary(*folders):
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return [path for path in files if any(b"canary" in data for data in unpacked(path.read_bytes()))]


@pytest.mark.parametrize(
    ("place", "recipe", "toolchain"),
    [
        ("test.env.HF_TOKEN", {"test": {"pytest": "tests", "env": {"HF_TOKEN": CANARY}}}, {}),
        ("test.pytest", {"test": {"pytest": ["tests", "--api-key", CANARY]}}, {}),
        ("test.requires", {"test": {"pytest": "tests", "requires": f"kit @ {ADDRESS}"}}, {}),
        ("runtime.env.WANDB_API_KEY", {"runtime": {"env": {"WANDB_API_KEY": CANARY}}}, {}),
        ("build.env.GH_PAT", {"build": {"env": {"GH_PAT": CANARY}}}, {}),
        ("build.env.MIRROR", {"build": {"env": {"MIRROR": ADDRESS}}}, {}),
        ("build.config_settings", {"build": {"config_settings": {"cmake.args": f"-DAPI_KEY={CANARY}"}}}, {}),
        ("build.command", {"build": {"command": ["curl", ADDRESS]}, "output": {"assets": "x"}}, {}),
        ("smoke.py", {"smoke": f"import os\nos.environ['HF_TOKEN'] = '{CANARY}'\n"}, {}),
        ("smoke.py", {"smoke": f"DATA = 'https://me:{CANARY}@example.invalid/x'\n"}, {}),
        ("toolchain's env.HF_TOKEN", {}, {"env": {"HF_TOKEN": CANARY}}),
    ],
)
def test_a_credential_in_a_published_table_is_refused(shelf, place, recipe, toolchain):
    write_settings(FIXED_HOST | toolchain)
    write_recipe(script=counting(), **recipe)

    refusal = shelf("-v", "build", "demo", "--arch", "gfx950", code=2).err

    assert place in refusal and "secrets = [" in refusal and compiles() == 0
    shown = [shelf("recipes", "show", "demo", *flags).out for flags in ((), ("--json",))]
    assert CANARY not in refusal + "".join(shown)


def test_code_that_only_speaks_of_tokens_is_no_credential(build):
    write_recipe(smoke="import os\n\ndef load():\n    dict(token=os.environ.get('HF_TOKEN'), password='none')\n")
    assert build()[0]["load"] == "passed"


def test_a_declared_secret_must_be_set(shelf):
    write_recipe(build={"secrets": "NOT_SET"})
    assert "Export NOT_SET" in shelf("build", "demo", "--arch", "gfx950", code=2).err


@pytest.mark.parametrize("script", ['echo "$PLAIN" > out/settings', 'echo "$PLAIN" | gzip > made.gz'])
def test_an_output_that_holds_a_secret_is_refused(build, monkeypatch, script):
    monkeypatch.setenv("PLAIN", CANARY)
    as_asset = {"command": ["sh", "-c", script]} if "made" in script else {}
    write_recipe(script=script, build={"secrets": "PLAIN", **as_asset}, output={"assets": ["made.gz"] * len(as_asset)})
    assert "holds the value of PLAIN" in build(code=1)[0]["failure"]["message"]


@pytest.mark.usefixtures("build_host")
def test_no_secret_of_a_run_is_in_the_store_the_logs_the_plan_or_the_output(shelf, monkeypatch):
    secrets = {"PLAIN": "canary-build-1", "MY_TOKEN": "canary-flag-2", "FOR_TESTS": "canary-test-3"}
    for name, value in (secrets | {"AMBIENT_TOKEN": "canary-ambient-4"}).items():
        monkeypatch.setenv(name, value)
    stand_in_gpu(monkeypatch, 90500)
    toolchain = {
        **FIXED_HOST,
        "setup": "export SETUP_TOKEN=canary-setup-5; echo $SETUP_TOKEN",
        "python": sys.executable,
    }
    write_settings(toolchain | {"recipes": "demo", "archs": "gfx950"}, compiler_cache={"dir": "ccache"})
    warns = 'echo "#warning $PLAIN" > w.c; gcc -c w.c'
    script = f'echo "$PLAIN $MY_TOKEN"; cat {Path.cwd()}/ambient; {warns}; {LIBRARY}; test ! -e {Path.cwd()}/fail'
    Path("ambient").write_text("canary-ambient-4")
    write_source("upstream", script)
    Path("upstream/tests").mkdir()
    tells = "import os\n\ndef {}():\n    print(os.environ['FOR_TESTS'])\n    assert not os.environ['FOR_TESTS']\n"
    Path("upstream/tests/test_it.py").write_text(tells.format("test_it"))
    commit_all("upstream")
    source = {"git": f"file://me:canary-login-6@{Path('upstream').absolute()}", "rev": "main"}
    test = {"pytest": "tests", "secrets": "FOR_TESTS"}
    write_recipe(source=source, build={"secrets": "PLAIN"}, test=test, smoke=tells.format("gpu_test"))
    request = ("demo", "--arch", "gfx950", "--env", "MY_TOKEN", "--publish")

    Path("fail").touch()
    results = [shelf("-v", "build", *request, "--json", code=1)]
    Path("fail").unlink()
    results.append(shelf("-v", "plan", *request, "--save", "plans.json", "--json"))
    results.append(shelf("-v", "build", "--plan", "plans.json", "--json", code=1))
    (cell,) = results[-1].json["cells"]
    assert (cell["gpu_test"], cell["suite"]) == ("failed", "failed") and "KeyError" not in results[-1].out
    results.append(shelf("-v", "test", "here-gfx950", "--json", code=1))
    reason = "demo=see https://ci.example.invalid/run?token=canary-reason-7"
    results.append(shelf("-v", "ship", "v1.0.0", "--allow-failed", reason, "--note", "GH_TOKEN=canary-note-8"))
    results.append(shelf("yank", cell["wheel"], "-c", "here-gfx950", "--reason", "API_KEY=canary-yank-9"))
    results.append(shelf("logs", cell["id"]))

    assert "(hidden)" in results[-1].out
    assert not [line for result in results for line in (result.out + result.err).splitlines() if "canary" in line]
    assert not holding_a_canary(".shelf/store", Path(cell["log"]).parent)
    assert "canary" not in Path("plans.json").read_text()
