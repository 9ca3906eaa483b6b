"""The Dockerfile lines that install a release. They name its tag, never an alias: Docker caches a RUN by its text.

Each digest in them comes from the release's record or from shelf's own code. The store's copies are only compared.
"""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import PurePath
from urllib.parse import unquote, urlsplit

from shelf.releases.check_files import check_files
from shelf.releases.marked_lines import BEGIN, END
from shelf_index.errors import Refused, StoreError
from shelf_index.names import parse_tag
from shelf_index.notify import Notify
from shelf_index.pages.locks import EXACT_INSTALL, requirements_file
from shelf_index.pages.simple import blob_path
from shelf_index.state.records import Release
from shelf_index.stores import Store
from shelf_index.stores.base import sha256_of

ASSETS = "/opt/shelf/assets"
MOST_LINES = 15  # without those for assets

_WORK = "/tmp/shelf-check"
_LOCK = "requirements.txt"
_CHECK_NAMES = {".py": "check.py", ".json": "set.json"}
_MOUNTED_STORE = "file:///shelf"
_FOLDER_MOUNT = "--mount=type=bind,from=shelf,target=/shelf"
_SECRET_MOUNT = "--mount=type=secret,id=netrc,required=true export NETRC=/run/secrets/netrc &&"
_CHOOSE_PIP = """if python3 -m pip -V 2> /dev/null; then pip='python3 -m pip'; else pip='uv pip'; fi"""
_NOTE_UNMET = "{ PIP_QUIET=0 $pip check > before.txt 2>&1 || true; }"


@dataclass(frozen=True)
class _Download:
    sha256: str
    path: str  # below the store's address
    file: str


def dockerfile(store: Store, release: Release, base_url: str, notify: Notify, *, secret: bool = False) -> str:
    """`secret` mounts a netrc file for the downloads, so that no token lands in a layer."""
    if missing := [key for key, data in check_files(release).items() if not _holds(store, key, data)]:
        notify(f"warning: the store lacks the check {missing[0]}, so a build fails until `shelf fsck --fix` adds it")
    lock_address = _lock_address(store, release, base_url, notify) if release.installable else base_url
    lines = _lines(release, base_url, lock_address, secret=secret)
    if not all(line.isprintable() for line in lines):
        raise Refused(f"{release.tag} has a name that cannot be written in a Dockerfile", "Run `shelf fsck`")
    return "\n".join(lines) + "\n"


def fits_env_line(name: str, value: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)) and value.isprintable()


def _holds(store: Store, key: str, data: bytes) -> bool:
    stored = store.read(key)
    return stored is not None and stored.data == data


def _lock_address(store: Store, release: Release, base_url: str, notify: Notify) -> str:
    """The address in the lock file that a build will be given. The build itself fetches only from `base_url`."""
    key = f"{release.tag}/{_LOCK}"
    stored = store.read(key)
    if stored is None:
        notify(f"warning: the store lacks {key}. Run `shelf fsck --fix`, and then this command again")
        return base_url
    channel = re.escape(parse_tag(release.tag).channel)
    named = re.search(rf" @ ([!-~]+)/{channel}/blobs/", stored.data.decode(errors="replace"))
    if named is None or stored.data != requirements_file(release, named[1]):
        raise StoreError(f"{key} in {store.location} is not what the release's record gives", "Run `shelf fsck`")
    if base_url == store.url or base_url.startswith("file:"):
        return named[1]
    if base_url != named[1]:
        notify(f"warning: its files name {named[1]}. Unless {base_url} is `shelf serve`, run `shelf fsck --fix`")
    return base_url


def _lines(release: Release, base_url: str, lock_address: str, *, secret: bool) -> list[str]:
    comments, mount, login_host = [BEGIN, f"# {release.tag}"], "", None
    if base_url.startswith("file:"):  # a build cannot see this machine's files, so the store is mounted
        folder = unquote(urlsplit(base_url).path)
        context = shlex.quote(folder) if folder.isprintable() else "THE_STORE"
        comments.append(f"# Build with: --build-context shelf={context}")
        base_url, mount = _MOUNTED_STORE, f"{_FOLDER_MOUNT} "
    elif secret:
        comments.append("# Build with: --secret id=netrc,src=$HOME/.netrc")
        mount, login_host = f"{_SECRET_MOUNT} ", urlsplit(base_url).hostname

    assets = list(_assets(release))
    folders = [_WORK, ASSETS] if assets else [_WORK]
    steps = [f"RUN {mount}store={shlex.quote(base_url)} && mkdir -p {' '.join(folders)} && cd {_WORK} &&"]
    steps += _define_get(login_host)
    for download in (*_lock_and_check(release, lock_address), *assets):
        steps.append(f"get {shlex.join(astuple(download))} &&")
    if release.installable:
        steps += _install(release, is_moved=lock_address != base_url)
        # In a RUN of its own, the wheels' code meets the image's WORKDIR, and no token.
        check = [f"RUN python3 -B {_WORK}/check.py {_WORK}/set.json && rm -r {_WORK}"]
    else:
        steps.append(f"rmdir {_WORK}")
        check = []
    commands = [*_continued(steps), *check, END]
    room = MOST_LINES - len(comments) - len(commands) + len(assets)
    return [*comments, *_env_lines(release.runtime_env, room), *commands]


def _continued(steps: list[str]) -> list[str]:
    lines = [steps[0], *(f"    {step}" for step in steps[1:])]
    return [*(f"{line} \\" for line in lines[:-1]), lines[-1]]


def _env_lines(variables: dict[str, str], room: int) -> list[str]:
    assignments = []
    for name, value in variables.items():
        if not fits_env_line(name, value):
            raise Refused(f"The run-time variable {name!r} cannot be written in a Dockerfile")
        escaped = re.sub(r'([\\"$])', r"\\\1", value)
        assignments.append(f'{name}="{escaped}"')
    if len(assignments) > room:
        return [f"ENV {' '.join(assignments)}"]
    return [f"ENV {assignment}" for assignment in assignments]


def _define_get(login_host: str | None) -> list[str]:
    """`get SHA256 PATH FILE`. An image may lack curl, ADD knows no netrc, and podman 4.3 has no `ADD --checksum`."""
    setup = "import shutil, sys, urllib.request as web;"
    if login_host:  # this handler answers only a 401 from the address that was asked for
        login = f'netrc.netrc(os.environ["NETRC"]).authenticators({json.dumps(login_host)})'
        setup += (
            " import netrc, os; auth = web.HTTPBasicAuthHandler(web.HTTPPasswordMgrWithDefaultRealm());"
            f" login = {login}; login and auth.add_password(None, sys.argv[1], login[0], login[2]);"
            " web.install_opener(web.build_opener(auth));"
        )
    copy = "shutil.copyfileobj(web.urlopen(sys.argv[1], timeout=120), sys.stdout.buffer)"
    return [
        f"get() {{ python3 -I -c '{setup}",
        f"""    {copy}' "$store/$2" > "$3" && echo "$1  $3" | sha256sum -c; }} &&""",
    ]


def _lock_and_check(release: Release, lock_address: str) -> Iterator[_Download]:
    if release.installable:
        yield _Download(sha256_of([requirements_file(release, lock_address)]), f"{release.tag}/{_LOCK}", _LOCK)
    for key, data in check_files(release).items():
        yield _Download(sha256_of([data]), key, _CHECK_NAMES[PurePath(key).suffix])


def _assets(release: Release) -> Iterator[_Download]:
    channel = parse_tag(release.tag).channel
    for entry in release.files:
        if entry.kind == "asset":
            yield _Download(entry.sha256, blob_path(channel, entry), f"{ASSETS}/{PurePath(entry.filename).name}")


def _install(release: Release, *, is_moved: bool) -> Iterator[str]:
    if is_moved:
        blobs = f"{parse_tag(release.tag).channel}/blobs/"
        yield f'sed -i "s| @ [^ ]*/{blobs}| @ $store/{blobs}|" {_LOCK} &&'
    yield f'{_CHOOSE_PIP} && export UV_PYTHON="$(command -v python3)" &&'
    yield f"{_NOTE_UNMET} && $pip install --no-cache-dir {' '.join(EXACT_INSTALL)} -r {_LOCK}"
