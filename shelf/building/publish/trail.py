"""Gathers a cell's trail. It is read before the compile, since the recipe may be edited while that runs."""

from pathlib import Path
from typing import Any

from shelf.building.plan.cell import Cell
from shelf.channels.trails import Facts, ProjectState, Trail
from shelf.config.catalog import RECIPE_FILE
from shelf.config.settings import SETTINGS_FILE
from shelf.sources import folders
from shelf.sources.git import run_git
from shelf.sources.ignoring import repository_around
from shelf.support.files import read_bytes
from shelf.support.secrets import masked, scrub, scrub_code, secrets_in

SMOKE = "smoke.py"


def trail_of(cell: Cell, root: Path) -> Trail:
    """`root` is the project's folder."""
    recipe, builder = cell.recipe, cell.environment.builder
    files, patches = {}, []
    for number, patch in enumerate(cell.patches, 1):
        described = patch.model_dump(exclude_defaults=True, exclude={"when"})
        if patch.file:
            described["file"] = f"patches/{number}/{Path(patch.file).name}"
            files[described["file"]] = Path(patch.file)
        else:
            described |= {"old": scrub_code(patch.old), "new": scrub_code(patch.new)}
        patches.append(described)
    if recipe.smoke:
        files[SMOKE] = recipe.smoke

    resolved = _without_secrets(recipe.model_dump(mode="json", exclude_none=True, exclude={"offered_options"}))
    resolved["files"] = {name: f"files/{name}" for name in recipe.files}
    files |= {f"files/{name}": Path(path) for name, path in recipe.files.items()}
    resolved["source"] |= {"patches": patches, "extra_patches": []}
    toolchain = builder.toolchain.model_dump(include={"env", "constraints"}) | {"builder": builder.toolchain.kind}
    folder = Path(recipe.source.path or "")
    facts = Facts(
        recipe=resolved,
        toolchain=_without_secrets(toolchain | ({"image": builder.image} if builder.image else {})),
        image_id=builder.image_id,
        interpreter=cell.environment.facts.executable,
        inputs=cell.inputs,
        source=cell.source,
        content=folders.content_digest(folder, recipe.folder) if recipe.source.path and folder.is_dir() else "",
        root=str(root),
        project=_project_state(root, [root / SETTINGS_FILE, recipe.folder / RECIPE_FILE, *files.values()]),
    )
    return Trail(facts, {name: _text_of(path) for name, path in files.items()})


def _text_of(path: Path) -> bytes:
    """Latin-1 gives back the very bytes, whatever their encoding."""
    return scrub_code(read_bytes(path).decode("latin-1")).encode("latin-1")


def _without_secrets(data: Any, name: str = "") -> Any:
    """All else stays as it is written, since it must build again."""
    if isinstance(data, dict):
        return {key: _without_secrets(value, key) for key, value in data.items()}
    if isinstance(data, list):
        return [_without_secrets(item) for item in data]
    if not isinstance(data, str):
        return data
    return scrub(data) if secrets_in(data) else masked(name, data)


def _project_state(root: Path, inputs: list[Path]) -> ProjectState | None:
    """A file that git does not know counts as a change only if the build used it."""
    top = repository_around(root)
    commit = run_git(top, "rev-parse", "--verify", "--quiet", "HEAD").stdout.strip() if top else ""
    if not top or not commit:
        return None
    changed = run_git(top, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no").stdout
    used = [str(path) for path in inputs if path.is_relative_to(top)]
    unknown = (
        used and run_git(top, "--literal-pathspecs", "ls-files", "--others", "--exclude-standard", "--", *used).stdout
    )
    return ProjectState(commit=commit, has_changes=bool(changed or unknown))
