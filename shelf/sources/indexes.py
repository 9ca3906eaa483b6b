"""The sdists that pip's indexes and find-links places list, and the session that reaches them as pip would."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from packaging.utils import canonicalize_name
from pypi_simple import (
    ACCEPT_ANY,
    PYPI_SIMPLE_ENDPOINT,
    DistributionPackage,
    Link,
    ProjectPage,
    UnsupportedContentTypeError,
    UnsupportedRepoVersionError,
)

from shelf.support.files import read_bytes
from shelf.support.http import http_session
from shelf.support.pip_config import PipSettings
from shelf.support.secrets import scrub
from shelf_index.errors import StoreError
from shelf_index.json_input import checked_json

TIMEOUT = 120


@dataclass(frozen=True)
class Sdist:
    url: str
    version: str
    sha256: str | None
    yanked: bool


def pip_session(settings: PipSettings) -> requests.Session:
    session = http_session(int(settings.get("retries", 3)))
    session.verify = settings.get("cert", True)
    session.cert = settings.get("client-cert")
    if "proxy" in settings:
        session.proxies = {"http": settings["proxy"], "https": settings["proxy"]}
    return session


def places_of(project: str, settings: PipSettings) -> list[str]:
    """The addresses at which pip looks for a project."""
    places = settings.get("find-links", "").split()
    if settings.get("no-index", "no").lower() not in ("1", "true", "yes", "on"):
        indexes = [settings.get("index-url", PYPI_SIMPLE_ENDPOINT)]
        indexes += settings.get("extra-index-url", "").split()
        places += [f"{index.rstrip('/')}/{canonicalize_name(project)}/" for index in indexes]
    return [_as_url(place) for place in places]


def sdists_at(place: str, project: str, settings: PipSettings) -> list[Sdist]:
    project = canonicalize_name(project)
    try:
        packages = _packages_at(place, project, settings)
    except (OSError, ValueError, UnsupportedContentTypeError, UnsupportedRepoVersionError) as error:
        raise StoreError(scrub(f"cannot read {place}: {error}"), "Check pip's index settings and the network") from None
    sdists = []
    for package in packages:
        is_ours = canonicalize_name(package.project or "") == project
        if is_ours and package.package_type == "sdist" and package.version:
            url = _with_login(package.url, place)
            sdists.append(Sdist(url, package.version, package.digests.get("sha256"), package.is_yanked))
    return sdists


def local_path(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


def _as_url(place: str) -> str:
    if "://" in place:
        return place
    return Path(place).absolute().as_uri() + "/"


def _packages_at(place: str, project: str, settings: PipSettings) -> list[DistributionPackage]:
    if place.startswith("file:"):
        return _in_folder(place, project)
    with pip_session(settings) as session:
        reply = session.get(place, headers={"Accept": ACCEPT_ANY}, timeout=TIMEOUT)
    if reply.status_code == requests.codes.not_found:
        return []
    reply.raise_for_status()
    if "json" in reply.headers.get("content-type", "").lower():
        checked_json(reply.content)
    return ProjectPage.from_response(reply, project).packages


def _in_folder(place: str, project: str) -> list[DistributionPackage]:
    page = local_path(place) / "index.html"
    if page.is_file():
        return ProjectPage.from_html(project, read_bytes(page), base_url=place).packages
    packages = []
    for path in local_path(place).glob("*"):
        packages.append(DistributionPackage.from_link(Link(path.name, path.as_uri(), {}), project))
    return packages


def _with_login(url: str, index: str) -> str:
    """An index's credentials go to its own host only."""
    link, home = urlsplit(url), urlsplit(index)
    if (link.scheme, link.hostname, link.port) != (home.scheme, home.hostname, home.port):
        return url
    return link._replace(netloc=home.netloc).geturl()
