"""The releases of one GitHub repository."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlsplit

import msgspec
import requests

from shelf.github.transport import Rejected, Transient, Transport, retry
from shelf.support.hashing import file_digest
from shelf_index.errors import StoreError, UsageError
from shelf_index.json_input import parse_json
from shelf_index.notify import Notify

T = TypeVar("T")

_REPOSITORY = re.compile(r"(?:https://github\.com/)?([A-Za-z0-9][\w-]*/(?!\.+/?$)[\w.-]+?)(?:\.git)?/?", re.ASCII)


class Asset(msgspec.Struct, frozen=True):
    id: int
    name: str
    size: int
    browser_download_url: str
    state: str = "uploaded"
    updated_at: str = ""
    digest: str | None = None  # None for one that is older than this field

    @property
    def is_whole(self) -> bool:
        """A failed upload can leave an empty one in the state `starter`."""
        return self.state == "uploaded"

    @property
    def sha256(self) -> str | None:
        algorithm, _, digest = (self.digest or "").partition(":")
        return digest if algorithm == "sha256" else None


class GitHubRelease(msgspec.Struct, frozen=True):
    id: int
    tag_name: str
    upload_url: str = ""
    html_url: str = ""
    draft: bool = False


class Repository:
    def __init__(self, name: str, notify: Notify) -> None:
        match = _REPOSITORY.fullmatch(name.strip())
        if not match:
            raise UsageError(f"{name!r} is not a GitHub repository", "Write OWNER/REPO")
        self.name = match[1]
        self.http = Transport(notify)
        self._releases = f"{self.http.api}/repos/{self.name}/releases"

    def published(self, tag: str) -> GitHubRelease | None:
        try:
            return self._parsed(self.http.retried("GET", f"{self._releases}/tags/{quote(tag, safe='')}"), GitHubRelease)
        except Rejected as error:
            if error.status != requests.codes.not_found:
                raise
        return None

    def releases(self) -> Iterator[GitHubRelease]:
        """Only this list shows drafts, and only to a token that can write."""
        for reply in self._pages(self._releases):
            yield from self._parsed(reply, list[GitHubRelease])

    def assets(self, release: GitHubRelease) -> list[Asset]:
        assets = []
        for reply in self._pages(f"{self._releases}/{release.id}/assets"):
            assets += self._parsed(reply, list[Asset])
        return assets

    def create_draft(self, tag: str, body: str) -> GitHubRelease:
        content = {"tag_name": tag, "name": tag, "body": body, "draft": True}
        return self._parsed(self.http.once("POST", self._releases, json=content), GitHubRelease)

    def publish(self, release: GitHubRelease, *, latest: bool) -> GitHubRelease:
        # Unless it is told otherwise, GitHub makes a newly published release the latest. It takes a string.
        content = {"tag_name": release.tag_name, "draft": False, "make_latest": str(latest).lower()}
        return self._parsed(self.http.retried("PATCH", f"{self._releases}/{release.id}", json=content), GitHubRelease)

    def upload(self, release: GitHubRelease, path: Path) -> Asset:
        # A raw plus would be read as a space, which GitHub then renames to a dot.
        url = f"{release.upload_url.partition('{')[0]}?name={quote(path.name, safe='')}"
        body = path if path.stat().st_size else None
        reply = self.http.once("POST", url, body, headers={"Content-Type": "application/octet-stream"})
        return self._parsed(reply, Asset)

    def delete(self, asset: Asset) -> None:
        try:
            self.http.retried("DELETE", f"{self._releases}/assets/{asset.id}")
        except Rejected as error:
            if error.status != requests.codes.not_found:  # as after a reply that was lost
                raise

    def download(self, asset: Asset, path: Path) -> str:
        """Completes whatever part of the asset is at `path`, and gives its digest."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return retry(lambda: self._complete(asset, path))

    def _complete(self, asset: Asset, path: Path) -> str:
        if path.stat().st_size < asset.size:
            self._append(asset, path)
        digest = file_digest(path)
        if path.stat().st_size != asset.size or asset.sha256 not in (None, digest):
            path.write_bytes(b"")
            message = f"{asset.name} does not have the size and digest that GitHub lists for it"
            raise Transient(message, "Check the network and any proxy")
        return digest

    def _append(self, asset: Asset, path: Path) -> None:
        # Without a token the API allows 60 requests an hour, of which the browser's address uses none.
        url = asset.browser_download_url
        if self.http.has_token:
            url = f"{self._releases}/assets/{asset.id}"
        headers = {"Accept": "application/octet-stream", "Accept-Encoding": "identity"}
        if done := path.stat().st_size:
            headers["Range"] = f"bytes={done}-"
        with self.http.once("GET", url, headers=headers, stream=True) as reply:
            resumes = reply.status_code == requests.codes.partial_content
            try:
                with path.open("ab" if resumes else "wb") as file:
                    for chunk in reply.iter_content(1 << 16):
                        file.write(chunk)
                        if file.tell() > asset.size:
                            break
            except requests.RequestException:
                raise Transient(
                    f"The download of {asset.name} broke off", "Run the command again; it resumes"
                ) from None

    def _pages(self, url: str) -> Iterator[requests.Response]:
        following: str | None = f"{url}?per_page=100"
        while following:
            if urlsplit(following)[:2] != urlsplit(url)[:2]:
                raise StoreError(f"GitHub's next page is on another host than {self.http.api}", "Check GITHUB_API_URL")
            reply = self.http.retried("GET", following)
            yield reply
            following = reply.links.get("next", {}).get("url")

    def _parsed(self, reply: requests.Response, shape: type[T]) -> T:
        try:
            return msgspec.convert(parse_json(reply.content), shape)
        except (ValueError, msgspec.ValidationError) as error:
            raise StoreError(f"{self.http.api} does not answer like GitHub's API", "Check GITHUB_API_URL") from error
