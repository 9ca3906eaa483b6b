"""What shelf_index.server.protocol takes from uvicorn's insides. When one of these fails, uvicorn has changed."""

import inspect
import re

import pytest
import requests
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from shelf_index.server.protocol import Protocol


def test_each_method_that_is_overridden_is_still_uvicorns():
    overridden = [name for name, value in vars(Protocol).items() if callable(value) and not name.startswith("_")]
    assert overridden
    for name in overridden:
        theirs = inspect.signature(vars(HttpToolsProtocol)[name])
        assert list(inspect.signature(getattr(Protocol, name)).parameters) == list(theirs.parameters), name


@pytest.mark.parametrize(
    ("owner", "attributes"),
    [
        (HttpToolsProtocol, {"cycle", "headers", "loop", "scope", "transport"}),
        (RequestResponseCycle, {"disconnected", "message_event", "response_complete", "transport"}),
    ],
)
def test_each_attribute_that_is_used_is_still_set(owner, attributes):
    assert attributes <= set(re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(owner.__init__)))


def test_a_refusal_sets_the_reason_phrase_of_its_own_response_only(serve):
    url = serve().url
    with requests.Session() as connection:
        assert connection.post(f"{url}/nowhere").reason == "Uploads go to /CHANNEL/upload/"
        assert connection.get(f"{url}/health").reason == "OK"
