"""The routes. They are the bucket's paths, plus /CHANNEL/upload/ and /health."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from packaging.utils import canonicalize_name
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from shelf_index.channel_list import CHANNEL_LIST, encode_channel_list, list_channels
from shelf_index.errors import Conflict, Refused, ShelfError, StoreError, UsageError
from shelf_index.names import possible_channels
from shelf_index.pages.locks import lock_files
from shelf_index.people.layout import content_at
from shelf_index.people.pages import FRONT_PAGE, front_page, page_of
from shelf_index.server.access import Gate, out_of_scope
from shelf_index.server.catalog import Catalog, Snapshot
from shelf_index.server.files import send_file
from shelf_index.server.fresh import MAX_AGE, Fresh
from shelf_index.server.pages import HTML, Page, negotiate, simple_page
from shelf_index.server.protocol import REASON
from shelf_index.server.records import stored_record
from shelf_index.server.uploads import receive_file, scratch_folder
from shelf_index.stores import Store
from shelf_index.stores.base import content_type

logger = logging.getLogger(__name__)

CHECKS_AT_ONCE = 2

Answer = Callable[[Request, Snapshot], Awaitable[Response | None]]  # None for "not found"
Endpoint = Callable[[Request], Awaitable[Response]]


@dataclass(frozen=True)
class Intake:
    """How uploads are taken in. The index knows nothing of what makes a wheel sound."""

    parse_channel: Callable[[str], str]
    publish: Callable[[str, Path, str], bool]  # with the token's name; gives whether the file is new to the channel
    folder: Path
    limit: int
    timeout: float | None  # of a client's silence


@dataclass
class Server:
    store: Store
    gate: Gate
    intake: Intake
    log: Callable[[str], None]  # never given a header or a URL, since either can hold a token
    public_url: str | None = None
    redirect: bool = True

    def __post_init__(self) -> None:
        self.catalog = Catalog(self.store)
        self._channel_list = Fresh(lambda: list_channels(self.store))
        self._checks = asyncio.Semaphore(CHECKS_AT_ONCE)

    def app(self) -> Starlette:
        index = self._within(self._index)
        release_file = self._within(self._release_file)
        add_slash = self._within(_add_slash)
        routes = [
            Route("/{name}/simple/{project}/", index),
            Route("/{name}/blobs/{sha256}/{filename}", self._within(self._blob)),
            Route("/{name}/simple/", index),
            Route("/{name}/simple/index.html", index),
            Route("/{name}/simple/{project}/index.html", index),
            Route("/{name}/files/{filename}", self._within(self._for_people)),
            Route("/{name}/projects/{filename}", self._within(self._for_people)),
            Route("/{name}/releases/{filename}", self._within(self._record)),
            Route("/{name}/checks/{filename}", self._within(self._record)),
            Route(f"/{CHANNEL_LIST}", self._channels),
            Route("/health", self._health),
            Route("/", self._front),
            Route(f"/{FRONT_PAGE}", self._front),
            Route("/{name}/upload/", self._upload, methods=["POST"]),
            Route("/{name}/upload", self._upload, methods=["POST"]),
            Route("/{name}", add_slash),
            Route("/{name}/simple", add_slash),
            Route("/{name}/simple/{project}", add_slash),
            Route("/{name}/", release_file),
            Route("/{name}/{filename}", release_file),
            Route("/{_:path}", self._nothing, methods=["GET", "POST"]),
        ]
        return Starlette(routes=routes, exception_handlers={ShelfError: self._failure, HTTPException: _refusal})

    def _within(self, answer: Answer) -> Endpoint:
        """An endpoint under the name of a channel, release or alias."""

        async def endpoint(request: Request) -> Response:
            token = await self.gate.reader(request)
            name = request.path_params["name"]
            if token.channels and not any(map(token.covers, possible_channels(name))):
                raise out_of_scope(token)
            # The store has the last word on what is missing: the link may come from a replica that knows more.
            for max_age in (MAX_AGE, 0):
                snapshot = await self.catalog.find(name, max_age)
                if snapshot is None:
                    continue
                if not token.covers(snapshot.state.name):
                    raise out_of_scope(token)
                await snapshot.require_agreed(name)
                if response := await answer(request, snapshot):
                    return response
            raise HTTPException(404)

        return endpoint

    async def _index(self, request: Request, snapshot: Snapshot) -> Response | None:
        name, project = request.path_params["name"], request.path_params.get("project")
        if project and project != canonicalize_name(project):
            return RedirectResponse(f"../{quote(canonicalize_name(project))}/", 301)
        form = negotiate(request.headers.get("accept", ""))
        page = await snapshot.page(
            (name, project, form), lambda: simple_page(snapshot.channel, snapshot.state, name, project, form)
        )
        return page.response(request) if page else None

    async def _blob(self, request: Request, snapshot: Snapshot) -> Response | None:
        key = "{name}/blobs/{sha256}/{filename}".format_map(request.path_params)

        def send() -> Response | None:
            if entry := snapshot.file_at(key):
                return send_file(request, self.store, snapshot.state.name, entry, key, redirect=self.redirect)
            return None

        return await run_in_threadpool(send) or await self._record(request, snapshot)

    async def _record(self, request: Request, snapshot: Snapshot) -> Response | None:
        name, path = _name_and_path(request)
        body = await run_in_threadpool(stored_record, snapshot, name, path)
        return Page(body, content_type(f"{name}/{path}")).response(request) if body else None

    async def _channels(self, request: Request) -> Response:
        token = await self.gate.reader(request)
        names = filter(token.covers, await self._channel_list.get())
        return Page(encode_channel_list(names), content_type(CHANNEL_LIST)).response(request)

    async def _release_file(self, request: Request, snapshot: Snapshot) -> Response | None:
        """These hold the server's address, which a client can choose, so they are not kept."""
        state, name = snapshot.state, request.path_params["name"]
        filename = request.path_params.get("filename", FRONT_PAGE)
        base = self.public_url or quote(str(request.base_url).rstrip("/"), safe=":/[]")

        def render() -> bytes | None:
            if filename == FRONT_PAGE:
                return page_of(snapshot.channel, state, name, base, needs_token="authorization" in request.headers)
            if release := snapshot.channel.release(name, state):
                return lock_files(state, name, release, base).get(filename)
            return content_at(snapshot.channel, state, filename)

        body = await run_in_threadpool(render)
        return Page(body, content_type(filename)).response(request) if body else await self._record(request, snapshot)

    async def _for_people(self, request: Request, snapshot: Snapshot) -> Response | None:
        name, path = _name_and_path(request)
        if name != snapshot.state.name:
            return None
        body = await run_in_threadpool(content_at, snapshot.channel, snapshot.state, path)
        return Page(body, content_type(path)).response(request) if body else None

    async def _front(self, request: Request) -> Response:
        token = await self.gate.reader(request)
        states = []
        for name in filter(token.covers, await self.catalog.channel_names()):
            try:
                snapshot = await self.catalog.find(name, MAX_AGE)
            except StoreError as error:  # one damaged channel does not hide the others
                logger.warning("%s is left off the front page: %s", name, error)
                continue
            if snapshot and snapshot.state.name == name:
                states.append(snapshot.state)
        return Page(await run_in_threadpool(front_page, states), HTML).response(request)

    async def _upload(self, request: Request) -> Response:
        token = await self.gate.uploader(request)
        try:
            channel = self.intake.parse_channel(request.path_params["name"])
        except UsageError as error:
            raise HTTPException(404, str(error)) from error
        if not token.covers(channel):
            raise out_of_scope(token)
        try:
            with scratch_folder(self.intake.folder) as folder:
                path = await receive_file(request, folder, self.intake.limit, self.intake.timeout)
                await self.gate.uploader(request)  # it may have been revoked meanwhile
                async with self._checks:
                    new = await run_in_threadpool(self._publish, channel, path, token.name)
        except HTTPException as refusal:
            self.log(f"{token.name}: {refusal.status_code} {_one_line(refusal.detail)}")
            raise
        except OSError as error:
            raise StoreError(f"An upload cannot be kept in {self.intake.folder}: {error}") from error
        await self.catalog.find(channel, max_age=0)
        outcome = f"published {path.name} to {channel}" if new else f"{channel} already has {path.name}"
        self.log(f"{token.name}: {outcome}")
        return PlainTextResponse(f"{outcome}\n")

    def _publish(self, channel: str, path: Path, by: str) -> bool:
        try:
            return self.intake.publish(channel, path, by)
        except (Conflict, Refused, UsageError) as error:
            status = 409 if isinstance(error, Conflict) else 400
            raise HTTPException(status, str(error).replace(f"{path.parent}/", "")) from error

    async def _health(self, request: Request) -> Response:
        await self.gate.tokens.get()
        await self.catalog.channel_names()
        return PlainTextResponse("ok\n", headers={"Cache-Control": "no-store"})

    async def _nothing(self, request: Request) -> NoReturn:
        if request.method == "POST":
            raise HTTPException(404, "Uploads go to /CHANNEL/upload/")
        await self.gate.reader(request)
        raise HTTPException(404)

    async def _failure(self, request: Request, error: Exception) -> Response:
        self.log(f"error: {error}")
        return await _refusal(request, HTTPException(503, "The store failed. The server's log has the cause"))


def _name_and_path(request: Request) -> tuple[str, str]:
    name = request.path_params["name"]
    return name, request.scope["path"].removeprefix(f"/{name}/")


async def _add_slash(request: Request, snapshot: Snapshot) -> Response:
    # Relative, as all links are, so that a proxy can put the server under any prefix.
    project = canonicalize_name(request.path_params.get("project", ""))
    last_part = project or request.scope["path"].rpartition("/")[2]
    return RedirectResponse(f"./{quote(last_part)}/", 301)


async def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    request.scope[REASON] = _one_line(error.detail)
    return PlainTextResponse(f"{error.detail}\n", error.status_code, error.headers)


def _one_line(text: str) -> str:
    return " ".join(text.split())
