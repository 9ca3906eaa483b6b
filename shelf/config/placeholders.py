"""The placeholders of a recipe's texts, such as {arch}."""

import re
from pathlib import PurePosixPath

from shelf_index.errors import did_you_mean

OF_THE_ARCH = ("arch", "arch_number", "arch_dotted")
OF_THE_CELL = (*OF_THE_ARCH, "python", "gpu_root", "gpu_major")
PLACEHOLDERS = (*OF_THE_CELL, "jobs", "interpreter")
PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
PACKAGE_PLACEHOLDER = re.compile(r"(?<!\$)\{package:([^{}]*)\}")
FILE_PLACEHOLDER = re.compile(r"(?<!\$)\{file:([^{}]*)\}")
EACH_PLACEHOLDER = re.compile(r"(?<!\$)\{each:([^{}]*)\}")


def check_placeholders(text: str) -> str:
    for name in PLACEHOLDER.findall(text):
        if name not in PLACEHOLDERS:
            raise ValueError(f"unknown placeholder {{{name}}}. {did_you_mean(name, PLACEHOLDERS)}")
    for name in PACKAGE_PLACEHOLDER.findall(text):
        if not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f"{{package:{name}}} takes the name that Python imports, as in {{package:nvidia.cudnn}}")
    for name in FILE_PLACEHOLDER.findall(text):
        path = PurePosixPath(name)
        if not path.parts or path.is_absolute() or ".." in path.parts:
            raise ValueError(f"{{file:{name}}} takes a path in the folder of this file, as in {{file:prepare.py}}")
    return text


def placeholders_in(text: str) -> dict[str, str]:
    """The known ones, as they are written, each with its kind: {"{arch}": "arch", "{file:a.py}": "file"}."""
    found = {match[0]: match[1] for match in PLACEHOLDER.finditer(text) if match[1] in PLACEHOLDERS}
    for kind, pattern in (("package", PACKAGE_PLACEHOLDER), ("file", FILE_PLACEHOLDER), ("each", EACH_PLACEHOLDER)):
        for match in pattern.finditer(text):
            found[match[0]] = kind
    return found
