"""Projects that sign, and what someone who can write to the store but has no key may do to it."""

import hashlib
import io
import json
import tomllib
import zipfile
from pathlib import Path

import tomli_w

from shelf.signing.keys import create_key
from tests.helpers.stores import contents, overwrite


def new_key(name):
    return create_key(Path(f"{name}.key"), Path(f"{name}.pub"), None)


def set_signing(key="ci", trusted=("ci",)):
    """Changes that table of shelf.toml. With nothing trusted, it goes."""
    file = Path("shelf.toml")
    settings = tomllib.loads(file.read_text()) if file.exists() else {}
    settings.pop("signing", None)
    for name in filter(None, {key, *trusted}):
        if not Path(f"{name}.pub").exists():
            new_key(name)
    if trusted:
        settings["signing"] = {"trusted": [f"{name}.pub" for name in trusted], **({"key": f"{key}.key"} if key else {})}
    file.write_text(tomli_w.dumps(settings))


def keys_ending(store, ending, holding=""):
    return sorted(info.key for info in store.walk() if info.key.endswith(ending) and holding in info.key)


def edit_json(store, key, change):
    data = json.loads(store.read(key).data)
    change(data)
    overwrite(store, key, json.dumps(data).encode())


def swap(store, key, data, whole=None):
    """Replaces a file, and mends every digest that names it, in other files and in paths. Gives the keys written."""
    whole = whole or contents(store)
    old, new = (hashlib.sha256(content).hexdigest() for content in (whole[key], data))
    overwrite(store, key, data)
    written = [key]
    for path, content in (whole | {key: data}).items():
        mended = content.replace(old.encode(), new.encode()).replace(old[:10].encode(), new[:10].encode())
        moved = path.replace(old, new).replace(old[:10], new[:10])
        if mended != whole.get(moved):
            overwrite(store, moved, mended)
            written.append(moved)
    return written


def with_member(wheel, name, content):
    """The bytes of a wheel with one member replaced, and its RECORD as it was."""
    data = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(wheel)) as old, zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as new:
        for member in old.infolist():
            new.writestr(member, content if member.filename == name else old.read(member))
    return data.getvalue()
