"""A locale that is not UTF-8, as older cluster nodes have."""

import os

from tests.helpers.projects import LIBRARY, member, published, start_shelf, write_recipe
from tests.helpers.signing import set_signing

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
TAG = "here-gfx950-v1.0"


def in_ascii(*arguments):
    process = start_shelf(*arguments, env=os.environ | ASCII)
    _, err = process.communicate()
    assert process.returncode == 0, err


def test_a_release_is_made_and_checked_as_in_any_other(shelf, project, build_host):
    set_signing()
    patches = [{"files": "note.txt", "old": "Grosse", "new": "Größe"}]
    script = f"{LIBRARY}\ncp note.txt out/"
    write_recipe(script=script, files={"note.txt": "Grosse"}, source={"path": "src", "patches": patches})

    in_ascii("build", "demo", "--arch", "gfx950")
    in_ascii("release", "create", TAG)
    in_ascii("release", "verify", TAG)

    shelf("release", "verify", TAG)
    shelf("fsck")
    assert member(published()[0], "note.txt") == "Größe"
