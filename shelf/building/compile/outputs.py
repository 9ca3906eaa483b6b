"""What a build that ended well must have left."""

from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from shelf.building.compile.crates import Crates
from shelf.building.plan.cell import Cell
from shelf.building.results import BuildFailed
from shelf.support.secrets import scrub


def only_wheel(dist: Path) -> Path:
    wheels = list(dist.glob("*.whl"))
    if len(wheels) != 1:
        raise BuildFailed(f"the build ended well, but left {len(wheels)} wheels instead of one", "See its log")
    try:
        parse_wheel_filename(wheels[0].name)
    except InvalidWheelFilename as error:
        raise BuildFailed(str(error), "Check the name and version that the source gives itself") from None
    return wheels[0]


def made_assets(cell: Cell, project: Path) -> list[Path]:
    return [_left(project, name, "`assets` under [output]") for name in cell.recipe.output.assets]


def lock_files(cell: Cell, project: Path, crates: Crates | None) -> dict[str, str]:
    texts = dict(crates.locks) if crates else {}
    for name in cell.recipe.build.lock_files:
        texts[name] = _left(project, name, "`lock_files` under [build]").read_text("utf-8", errors="replace")
    return {name: scrub(text) for name, text in texts.items()}


def _left(project: Path, name: str, key: str) -> Path:
    if not (project / name).is_file():
        raise BuildFailed(
            f"the build ended well, but left no file {name}", f"Check {key}; its paths start in the project"
        )
    return project / name
