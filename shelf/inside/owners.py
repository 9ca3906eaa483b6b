"""owners.py BINARY...: says which installed package owns each library that these binaries load, or miss."""

import json
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ANSWER = "shelf: answer: "
NEEDED = re.compile(r"^\s*(\S+) => (not found|/.*(?= \(0x))", re.MULTILINE)


def main() -> None:
    listing = subprocess.run(["ldd", *sys.argv[1:]], capture_output=True, text=True, check=False).stdout
    places = dict(NEEDED.findall(listing))
    owners: dict[str, dict[str, object]] = {}
    for distribution in metadata.distributions():
        for file in distribution.files or ():
            place = places.get(file.name)
            if place is None or file.name in owners:
                continue
            path, is_linked = Path(file.locate()), place != "not found"
            if path.exists() and (not is_linked or path.samefile(place)):
                owner = {"project": distribution.name, "folder": str(file.parent), "path": str(path)}
                owners[file.name] = {**owner, "is_linked": is_linked}
    print(f"\n{ANSWER}{json.dumps(owners)}")


if __name__ == "__main__":
    del sys.path[0]
    main()
