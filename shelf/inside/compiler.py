"""compiler.py BYTECODE MODULE ARGS...: runs a module of `compiling`, where shelf is not installed.

This folder cannot be written to, so a module that starts for every unit keeps its bytecode in the folder BYTECODE.
"""

import os
import sys

if __name__ == "__main__":
    # A container has this folder at /shelf/inside, which makes it importable under the same name.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    bytecode, name = sys.argv.pop(1), sys.argv.pop(1)
    sys.pycache_prefix, sys.dont_write_bytecode = bytecode or None, not bytecode
    module = __import__(f"shelf.inside.compiling.{name}", fromlist=["main"])
    sys.pycache_prefix, sys.dont_write_bytecode = None, True  # Python's own larger modules have theirs elsewhere
    sys.exit(module.main())
