"""The image that a release is meant for, as far as it is at hand."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shelf.channels.names import split_channel
from shelf.config.settings import Settings
from shelf.support.names import python_version
from shelf.toolchains.choice import is_at_hand
from shelf.toolchains.environment import Environment
from shelf.toolchains.environments import Environments
from shelf_index.errors import Refused, UsageError
from shelf_index.notify import Notify


@dataclass(frozen=True)
class Target:
    environments: Sequence[Environment] = field(default_factory=list)  # one for each Python of the set that it has
    image: str | None = None
    why_not: str = ""  # some or all of them are missing
    needs_pull: bool = False


def find_target(settings: Settings, channel: str, pythons: Sequence[str], may_pull: bool, notify: Notify) -> Target:
    """Without `pythons`, the set fits any, and each of the toolchain's is taken."""
    name, arch = split_channel(channel)
    toolchain = settings.toolchains.get(name)
    if toolchain is None:
        return Target(why_not=f"there is no toolchain {name} here")
    image = toolchain.image.get(arch) or toolchain.image.get("*") if toolchain.kind != "host" else None
    if (toolchain.archs and arch not in toolchain.archs) or (toolchain.kind != "host" and not image):
        return Target(why_not=f"the toolchain {name} does not support {arch}")
    if image and not may_pull and not is_at_hand(settings, toolchain, image):
        return Target(image=image, why_not=f"{image} cannot run here without a pull", needs_pull=True)

    opener, environments, problems = Environments(settings, notify), [], {}
    for python in pythons or opener.pythons(name, arch):
        try:
            environments.append(opener.open(name, arch, python))
        except UsageError as error:
            problems[python] = error
    if not problems:
        return Target(environments, environments[0].place)
    first, wanted = next(iter(problems.values())), ", ".join(map(python_version, problems))
    if environments:
        return Target(environments, environments[0].place, f"the toolchain {name} has no Python {wanted}")
    if image and is_at_hand(settings, toolchain, image):
        raise Refused(f"The set is for Python {wanted}, and {first.message}", "Build it for the image's Python")
    return Target(image=image, why_not=first.message)
