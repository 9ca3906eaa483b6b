"""A placeholder is filled in, or refused at once."""

from pathlib import Path

import pytest

from shelf.config.catalog import load_recipe
from shelf.config.filling import filled_as_globs
from shelf.config.settings import load_settings
from shelf_index.errors import UsageError

SOURCE = '[source]\ngit = "https://example.invalid/demo.git"\nrev = "v1"\n'


def load(text, settings="", source=SOURCE, **choices):
    Path("recipes/demo").mkdir(parents=True, exist_ok=True)
    Path("recipes/demo/recipe.toml").write_text(f'name = "demo"\n{text}\n{source}')
    Path("shelf.toml").write_text(settings)
    return load_recipe("demo", load_settings(), **choices)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('expect.files = ["lib/{jobs}.so"]', "expect.files: {jobs} is not filled in here"),
        ('expect.device_code = ["lib/{arhc}.so"]', "Did you mean arch?"),
        ('runtime.env.LIB = "{package:torch}/lib"', "runtime.env.LIB: {package:torch} is not filled in here"),
        ('runtime.env.path = "{file:a.py}"', "runtime.env.path: {file:a.py} is not filled in here"),
        ('repair.drop = ["{package:torch}"]', "This key takes {arch}, "),
        ('provenance.file = "{arch}.txt"', "provenance.file: {arch} is not filled in here"),
        ('test.source = { git = "https://example.invalid/t.git", rev = "{arch}" }', "test.source.rev: {arch}"),
        ('build.env.A = "{each:A}"', "build.env.A: {each:A} is not filled in here"),
        ('build.env.NAMES = ""\nexpect.files = ["{each:NAME}"]', "Did you mean NAMES?"),
        ('varies = []\nbuild.before = ["echo", "{arch}"]', "does not vary by arch"),
        ('varies = []\nbuild.command = ["make"]\noutput.assets = ["tool-{arch}"]', "does not vary by arch"),
        ('build.before = ["sh", "{file:../a.sh}"]', "takes a path in the folder of this file"),
        ('build.before = ["sh", "{file:recipe.tom}"]', "Did you mean recipe.toml?"),
        (
            'options = ["a", "b"]\noption.a.build.env.X = 0\noption.b.build.env.X = 1',
            "one sets build.env.X to '0', and another to '1'",
        ),
    ],
)
def test_it_is_refused_where_it_would_stay_as_it_is(text, message):
    with pytest.raises(UsageError) as refused:
        load(text)
    assert message in f"{refused.value.message} {refused.value.hint}"


def test_a_source_takes_none_and_a_patchs_text_is_left_alone():
    with pytest.raises(UsageError, match=r"source.subdirectory: \{arch\} is not filled in here"):
        load("", source=SOURCE + 'subdirectory = "{arch}"')
    patch = """patches = [{ files = "setup.py", old = "f'{arch}'", new = "f'{arch}{jobs}'" }]"""
    assert load("", source=SOURCE + patch).source.patches[0].new == "f'{arch}{jobs}'"


def test_with_no_toolchain_what_only_that_knows_matches_anything():
    text = (
        'build.env.NAMES = "a, b"\nexpect.files = ["{each:NAMES}_{arch}_cu{gpu_major}.so"]\nruntime.env.LOG = "{rank}"'
    )
    recipe = filled_as_globs(load(text), "sm90")
    assert (recipe.expect.files, recipe.runtime.env) == (["a_sm_90_cu*.so", "b_sm_90_cu*.so"], {"LOG": "{rank}"})


def test_a_file_lies_beside_the_layer_that_names_it_and_a_replaced_one_is_forgotten():
    Path("own.sh").touch()
    recipe = load('build.before = ["{file:gone.sh}"]', '[recipe.demo]\nbuild.before = ["{file:own.sh}"]')
    assert recipe.files == {"own.sh": Path("own.sh").absolute()}
