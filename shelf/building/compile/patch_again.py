"""patch_again TREE NUMBER: in `shelf shell`, tries the patch that failed once more, and then those after it."""

import sys
from pathlib import Path

from shelf.sources.patches import apply_patch
from shelf.toolchains.entrances import read_kept
from shelf_index.errors import ShelfError


def main() -> None:
    tree, failed = Path(sys.argv[1]), int(sys.argv[2])
    kept = read_kept(tree)
    assert kept and kept.source
    progress = tree / "next-patch"
    start = int(progress.read_text()) if progress.exists() else failed
    for number, patch in enumerate(kept.source.patches[start:], start + 1):
        try:
            apply_patch(patch, tree / kept.source.top, lambda line: sys.stdout.writelines([line, "\n"]))
        except ShelfError as error:
            sys.exit(f"error: {error.message}")
        progress.write_text(str(number))


if __name__ == "__main__":
    main()
