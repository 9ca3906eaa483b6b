"""A project of TransformerEngine's shape, through shards, the survey and the cache, with real hipcc and CMake."""

import shutil
from pathlib import Path

from tests.helpers.projects import published, write_settings
from tests.helpers.stand_ins import write_files

RECIPE = """
name = "layered"
needs = ["rocm", "torch"]
source.path = "src"
build = { env.ARCH = "{arch}", memory_per_job = "10MB" }
expect = { device_code = ["layered/libcore.so"], kernels = ["scale_by_2*", "scale_by_3*"] }
"""
SMOKE = "def load():\n    import layered\n    assert layered.answer() == 42\n"
UNITS = ("scale_2.hip", "scale_3.hip", "core.cpp", "extension.cpp")


def compiled_ahead(cell, outcome):
    lines = Path(cell["log"]).read_text().splitlines()
    return [unit for unit in UNITS if any(line.startswith("shelf: ") and f"{unit} {outcome}" in line for line in lines)]


def test_shards_compile_every_unit_and_a_surveyed_build_gives_the_same_wheel(shelf, build, rocm_torch_image):
    def become(runner):
        write_settings({"image": rocm_torch_image, "engine": "podman"}, compiler_cache={"dir": f"ccache-{runner}"})

    write_files("recipes/layered", {"recipe.toml": RECIPE, "smoke.py": SMOKE})
    shutil.copytree(Path(__file__).with_name("core_and_extension"), "recipes/layered/src")
    become("planner")
    shelf("plan", "layered", "--arch", "gfx950", "--shards", 2, "--format", "github-shards", "--save", "plan.json")
    parts = []
    for number in (1, 2):
        become(number)
        (shard,) = shelf("build", "--plan", "plan.json", "--shard", f"{number}/2", "--json").json["cells"]
        parts.append(compiled_ahead(shard, "took"))
    assert all(parts) and sorted(parts[0] + parts[1]) == sorted(UNITS)

    become("last")
    (last,) = shelf("build", "--plan", "plan.json", "--json").json["cells"]
    assert (last["status"], last["load"]) == ("built", "passed")
    binaries = {each["path"].split(".")[0]: each for each in shelf("inspect", *published(), "--json").json["binaries"]}
    assert binaries["layered/extension"]["rpaths"] == ["$ORIGIN"] and len(binaries) == 2

    (again,) = build("layered", "--env", "AGAIN=1", "--publish", "--jobs", 2)
    assert compiled_ahead(again, "was cached") == ["extension.cpp"]  # the fourth unit in turn starts the survey
    assert (again["status"], again["wheel"], again["usage"]["cache_misses"]) == ("reused", last["wheel"], 0)
