"""Who may read and who may upload. Every doubt closes the door."""

import base64

from starlette.exceptions import HTTPException
from starlette.requests import Request

from shelf_index.errors import StoreError
from shelf_index.server.fresh import Fresh
from shelf_index.server.logins import FailedLogins
from shelf_index.stores import Store
from shelf_index.tokens import USER, Token, digest, read_tokens

_ANYONE = Token(name="anyone", sha256="", created_at="")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="shelf"'}


class Gate:
    def __init__(self, store: Store, *, public: bool, closed: bool) -> None:
        self._store = store
        self._public = public
        self._closed = closed  # for good, even if the tokens vanish from the store
        self._failed = FailedLogins()
        self.tokens = Fresh(self._read)

    async def reader(self, request: Request) -> Token:
        if self._public:
            return _ANYONE
        if not self._closed:
            try:
                await self.tokens.get()
            except StoreError:
                return await self._holder(request, "This index")
        if self._closed:  # reading the tokens may just have closed it
            return await self._holder(request, "This index")
        return _ANYONE

    async def uploader(self, request: Request) -> Token:
        # A browser adds a saved password to a form that any other site makes it send.
        if "origin" in request.headers:
            raise HTTPException(403, "A web page cannot upload. Use twine or `uv publish`")
        token = await self._holder(request, "An upload")
        if not token.upload:
            raise HTTPException(403, f"The token {token.name} can only read. Use `shelf token create NAME --upload`")
        return token

    async def _holder(self, request: Request, what: str) -> Token:
        secret = _secret(request.headers.get("authorization", ""))
        if not secret:
            message = f"{what} needs a token from `shelf token create`, as the password of the user {USER}"
            raise HTTPException(401, message, _CHALLENGE)
        key = digest(secret)
        tokens = await self.tokens.get()
        token = tokens.get(key) or await self._just_created(request, key)
        if token.expired:
            raise HTTPException(401, f"The token {token.name} expired at {token.expires_at}", _CHALLENGE)
        return token

    async def _just_created(self, request: Request, key: str) -> Token:
        """Only unknown tokens come here, so a stale job never locks out the others at its address."""
        address = request.client.host if request.client else ""
        if seconds := self._failed.seconds_to_wait(address):
            message = "The token is unknown or revoked, and too many logins have failed. A valid token still works"
            raise HTTPException(429, message, {"Retry-After": str(seconds)})
        tokens = await self.tokens.get(max_age=0)
        if key not in tokens:
            self._failed.add(address)
            raise HTTPException(401, "The token is unknown or revoked", _CHALLENGE)
        return tokens[key]

    def _read(self) -> dict[str, Token]:
        tokens = read_tokens(self._store)
        if tokens is None:
            return {}
        self._closed = True
        return {token.sha256: token for token in tokens}


def out_of_scope(token: Token) -> HTTPException:
    return HTTPException(403, f"The token {token.name} is limited to {', '.join(token.channels)}")


def _secret(authorization: str) -> bytes | None:
    scheme, _, encoded = authorization.partition(" ")
    if scheme.lower() != "basic":
        return None
    try:
        user, _, password = base64.b64decode(encoded).partition(b":")
    except ValueError:
        return None
    return password if user == USER.encode() else None
