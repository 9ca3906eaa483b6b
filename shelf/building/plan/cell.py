"""A cell: one entry of the matrix, resolved."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shelf.config.recipe import Patch, Recipe, Test
from shelf.config.smoke import describe_smoke
from shelf.support.hashing import digest_of
from shelf.support.secrets import is_secret
from shelf.toolchains.environment import Environment
from shelf.wheels.record import Expectations, SourceRecord


@dataclass(frozen=True)
class Cell:
    typed: str  # the recipe's name or folder in the request
    recipe: Recipe
    environment: Environment
    source: SourceRecord
    patches: list[Patch]
    inputs: dict[str, str]
    key: str
    rebuild: str = ""  # the id of its --rebuild
    siblings: tuple["Cell", ...] = ()  # the other recipes that its [build] requires names, in the same environment

    @property
    def why_unnamed(self) -> str:
        """Why its key does not name all that its build can read. Empty if it does."""
        if self.recipe.build.network:
            return "no key names what it downloads"
        for name, value in self.recipe.build.env.items():
            if is_secret(name, value):
                return f"no key holds the value of {name}"
        return self.environment.builder.why_unnamed

    @property
    def id(self) -> str:
        return cell_id(self.recipe, self.environment)

    @cached_property
    def all_siblings(self) -> list["Cell"]:
        """Its siblings, theirs, and so on."""
        return in_build_order(self.siblings)

    @cached_property
    def depth(self) -> int:
        """How many builds must end, one after the other, before its own can start."""
        return max((sibling.depth + 1 for sibling in self.siblings), default=0)

    @cached_property
    def checks(self) -> dict[str, Any]:
        """The part of the build record that can change with no compile: the wheel is just checked and stamped again."""
        expect = self.recipe.expect
        smoke, has_gpu_test = describe_smoke(self.recipe.smoke)
        suite = self.recipe.test
        return {
            "expect": Expectations.model_validate(expect.model_dump()),
            "suite": suite.model_dump(mode="json", exclude_defaults=True, exclude={"source"}) if suite.pytest else None,
            "suite_source": _source_digest(suite),
            "runtime_env": self.recipe.runtime.env,
            "smoke": smoke,
            "has_gpu_test": has_gpu_test,
        }


def _source_digest(suite: Test) -> str:
    if not (suite.pytest and suite.source):
        return ""
    return digest_of(suite.source.model_dump(include={"rev", "sha256", "subdirectory", "submodules"}))


def cell_id(recipe: Recipe, environment: Environment) -> str:
    return f"{recipe.name}/{environment.channel}/{environment.facts.python}"


def in_build_order(cells: Iterable[Cell]) -> list[Cell]:
    """These cells and all that they are built against, each once and after its siblings."""
    found: dict[str, Cell] = {}
    for cell in cells:
        for each in (*cell.all_siblings, cell):
            found.setdefault(each.id, each)
    return sorted(found.values(), key=lambda cell: cell.depth)
