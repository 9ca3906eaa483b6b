"""compiler.py MODULE ARGS...: runs a module of `compiling`, where shelf is not installed."""

import os
import sys

if __name__ == "__main__":
    # A container has this folder at /shelf/inside, which makes it importable under the same name.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    name = f"shelf.inside.compiling.{sys.argv.pop(1)}"
    sys.exit(__import__(name, fromlist=["main"]).main())
