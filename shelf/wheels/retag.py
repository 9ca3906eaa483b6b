"""The true tag of a wheel whose build calls it pure, or fit for any Python, although it holds binaries."""

from collections.abc import Sequence
from dataclasses import replace

from shelf.wheels.binary import MACHINES
from shelf.wheels.checks.contents import extension_abi
from shelf.wheels.dist_info import WheelName
from shelf.wheels.report import Binary
from shelf_index.errors import Refused


def truly_tagged(name: WheelName, binaries: Sequence[Binary], python: str | None) -> WheelName:
    """`python` is the one that it was built for, such as cp312, if that is known."""
    interpreter, abi, platform = name.tag.split("-")
    hosts = [binary for binary in binaries if binary.machine in MACHINES.values()]
    if not hosts or abi != "none":
        return name
    modules = [binary for binary in hosts if extension_abi(binary.path) or binary.is_python_module]
    if modules and interpreter.startswith("py"):
        interpreter, abi = _python_tags(name, modules, python) or (interpreter, abi)
    if platform == "any":
        platform = ".".join(sorted({f"linux_{binary.machine}" for binary in modules or hosts}))
    return replace(name, tag=f"{interpreter}-{abi}-{platform}")


def _python_tags(name: WheelName, modules: Sequence[Binary], python: str | None) -> tuple[str, str] | None:
    """None where no tag is exact, as with a copy for each of several Pythons."""
    abis = {extension_abi(module.path) for module in modules}
    exact = sorted(abi for abi in abis if abi and abi != "abi3")
    if len(exact) > 1:
        return None
    if exact:
        python = exact[0]
    elif not name.tag.endswith("-any"):  # its build knew of the binaries, and they may well serve every Python
        return None
    if python is None:
        raise Refused(
            f"{name} is tagged pure, but holds the module {modules[0].path}, whose name does not tell its Python",
            "Name the Python that it was built for: --python 3.12",
        )
    return python.rstrip("dmt"), "abi3" if abis == {"abi3"} else python
