"""`shelf key create`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from shelf.cli import options, output
from shelf.config.settings import load_settings
from shelf.config.signing import KMS, kms_name
from shelf.sources.ignoring import keep_out_of_git
from shelf.support.extras import import_with_extra
from shelf_index.errors import Conflict, UsageError


def run(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As in ci, or keys/ci.")],
    kms: Annotated[
        str | None, typer.Option(metavar="KEY", help="Only write NAME.pub, for this AWS KMS key: an id, ARN or alias.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """It prints the table for shelf.toml, as in: shelf key create ci >> shelf.toml"""
    keys = import_with_extra("shelf.signing.keys", "signing", "Signing")
    stem = name.strip().removesuffix(".key").removesuffix(".pub")
    if not stem or stem.endswith("/"):
        raise UsageError(f"{name!r} is not a name for a key", "Write one like ci")
    private, public = Path(f"{stem}.key").expanduser(), Path(f"{stem}.pub").expanduser()
    for path in (private, public):
        if os.path.lexists(path):
            raise Conflict(f"{path} exists, and a key is never overwritten", "Choose another name")
    in_kms = (kms_name(kms) or KMS + kms.strip()) if kms else None
    has_table = load_settings().keys is not None
    public.parent.mkdir(parents=True, exist_ok=True)
    ignored_in = None if in_kms else keep_out_of_git(private)
    keyid = keys.create_key(private, public, in_kms)

    key = in_kms or str(private)
    if ignored_in:
        output.note(f"Added {private.name} to {ignored_in}")
    if as_json:
        output.result_json({"id": keyid, "key": key, "public": str(public)})
        return
    output.note(f"Wrote {public}, of the key {keyid}" + ("" if in_kms else f", and {private}, which must stay secret"))
    named, listed = json.dumps(key, ensure_ascii=False), json.dumps(str(public), ensure_ascii=False)
    if has_table:  # a second one would break the file
        output.note(f"To use it, set key = {named} under [signing] in shelf.toml, and add {listed} to `trusted`")
    else:
        output.result(f"\n[signing]\nkey = {named}\ntrusted = [{listed}]")
