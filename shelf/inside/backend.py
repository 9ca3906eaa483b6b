"""backend.py SPEC: asks a project's build back end what more it requires for a wheel (PEP 517)."""

import json
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path

ANSWER = "shelf: answer: "


def main() -> None:
    spec = json.loads(sys.argv[1])
    sys.path[:1] = [str(Path(folder).resolve()) for folder in spec["path"]]
    module, _, attributes = spec["backend"].partition(":")
    backend = reduce(getattr, filter(None, attributes.split(".")), import_module(module))
    hook = getattr(backend, "get_requires_for_build_wheel", None)
    requirements = hook(spec["settings"] or None) if hook else []
    print(f"\n{ANSWER}{json.dumps(list(requirements))}")


if __name__ == "__main__":
    main()
