"""Tiny real projects with recipes, and stand-ins for what this machine cannot have: torch, and a GPU's topology."""

import shutil
import subprocess
import sys
import tempfile
import time
import uuid
import venv
import zipfile
from pathlib import Path

import tomli_w

PYTHON = f"cp3{sys.version_info.minor}"
LIBRARY = "echo 'int answer(void) { return 42; }' > a.c; gcc -fPIC -c a.c; gcc -shared a.o -o out/demo.so"
HOST = {"python": sys.executable}
FIXED_HOST = {**HOST, "fingerprint": "one"}
EXAMPLES = Path(__file__).parents[2] / "examples"


def write_source(folder, script=LIBRARY, name="demo", files=None):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name("backend.py"), folder)
    backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    for path, content in {"pyproject.toml": backend, "NAME": name, "build.sh": f"{script}\n", **(files or {})}.items():
        if isinstance(content, Path):
            shutil.copy(content, folder / path)
        else:
            (folder / path).write_text(content)
    return folder


def write_recipe(name="demo", script=LIBRARY, files=None, smoke=None, **recipe):
    """recipes/NAME in the current folder. Its source is a folder beside it, unless `source` is given."""
    folder = Path("recipes", name)
    write_source(folder / "src", script, name, files)
    recipe = {"name": name, "source": {"path": "src"}, **recipe}
    # Tests share a cache, where one test's unpublished wheel must not pass for another's.
    recipe["build"] = {**recipe.get("build", {})}
    recipe["build"]["env"] = {
        "PROJECT": uuid.uuid5(uuid.NAMESPACE_URL, str(Path.cwd())).hex,
        **recipe["build"].get("env", {}),
    }
    (folder / "recipe.toml").write_text(tomli_w.dumps(recipe))
    if smoke:
        (folder / "smoke.py").write_text(smoke)
    return folder


def git(folder, *arguments):
    settings = ("user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always")
    argv = ["git", *(word for setting in settings for word in ("-c", setting)), *map(str, arguments)]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder):
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", ".")
    git(folder, "commit", "--allow-empty", "--message=work")
    return git(folder, "rev-parse", "HEAD")


def write_program(path, script):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def write_settings(toolchain=None, **settings):
    """A shelf.toml whose default toolchain, `here`, is this Python on a fixed host, unless it is told another."""
    toolchains = {"here": toolchain or FIXED_HOST}
    Path("shelf.toml").write_text(tomli_w.dumps({"default_toolchain": "here", "toolchain": toolchains, **settings}))


def counting(script=LIBRARY):
    """A build script that also notes each run; see `compiles`."""
    return f"echo >> '{Path.cwd()}/compiles'\n{script}"


def compiles():
    return len(Path("compiles").read_text()) if Path("compiles").exists() else 0


def published(pattern="*.whl"):
    return sorted(Path(".shelf/store").glob(f"*/blobs/*/{pattern}"), key=lambda path: path.name)


def member(wheel, name):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(next(path for path in archive.namelist() if path.endswith(name))).decode()


def answer_of(wheel):
    """What `answer()` of the wheel's demo.so returns."""
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        call = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).answer())"
        archive.extractall(folder)
        return int(subprocess.check_output([sys.executable, "-c", call, f"{folder}/demo.so"]))


def payload(wheel):
    """Each member's bytes and mode, read without shelf's help. METADATA and WHEEL hold the stamp."""
    with zipfile.ZipFile(wheel) as archive:
        members = [info for info in archive.infolist() if ".dist-info/" not in info.filename]
        return {info.filename: (archive.read(info), info.external_attr >> 16) for info in members}


def wheel_of(cell):
    return Path(cell["path"]) if cell["path"] else published(cell["wheel"])[0]


def stand_in_torch(folder, version, cxx11_abi=True, hip=None, cuda=None, code=""):
    """The interpreter of a venv with a package that answers a probe as torch does. Call again to change it."""
    python = Path(folder).absolute() / "bin/python"
    if not python.exists():
        venv.create(folder, symlinks=True)
    packages = next(Path(folder).glob("lib/*/site-packages"))
    for old in packages.glob("torch*"):
        shutil.rmtree(old)
    (packages / "torch/lib").mkdir(parents=True)
    (packages / "torch/__init__.py").write_text(
        f"class version: hip, cuda = {hip!r}, {cuda!r}\nclass _C: _GLIBCXX_USE_CXX11_ABI = {cxx11_abi}\n{code}"
    )
    (packages / f"torch-{version}.dist-info").mkdir()
    (packages / f"torch-{version}.dist-info/METADATA").write_text(f"Name: torch\nVersion: {version}\n")
    return str(python)


def stand_in_gpu(monkeypatch, target_version):
    """A kfd topology with a CPU and two GPUs: 90500 is gfx950."""
    for node, version in enumerate((0, target_version, target_version)):
        folder = Path(f"topology/nodes/{node}")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "properties").write_text(
            f"simd_count 4\ngfx_target_version {version}\ndrm_render_minor {127 + node}\n"
        )
    monkeypatch.setenv("SHELF_KFD_TOPOLOGY", str(Path("topology").absolute()))


def start_shelf(*arguments, **options):
    """shelf as a process of its own, to be signalled."""
    argv = [sys.executable, "-m", "shelf", *map(str, arguments)]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return found


def processes_with(word):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file.parent.name] if word.encode() in file.read_bytes() else []
        except OSError:
            continue
    return found
