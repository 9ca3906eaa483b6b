"""Recipes and shelf.toml, as people write them."""

import tomllib
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shelf.config.catalog import load_recipe
from shelf.config.settings import load_settings, shipped_recipes
from shelf.support.names import parse_python, parse_pythons
from shelf_index.errors import UsageError

SOURCE = '[source]\ngit = "https://example.invalid/x.git"\nrev = "main"\n'
RECIPE = f'name = "demo"\n{SOURCE}'


def load(text, settings="", encoding="utf-8", **choices):
    Path("recipes/demo").mkdir(parents=True, exist_ok=True)
    Path("recipes/demo/recipe.toml").write_bytes(text.encode(encoding))
    Path("shelf.toml").write_text(settings)
    return load_recipe("demo", load_settings(), **choices)


@pytest.mark.parametrize("typed", ["3.12", "312", "cp312", "py312", "python3.12", "CP312", "3.12.4", " 3.12;312, "])
def test_a_python_in_any_spelling(typed):
    assert parse_pythons([typed]) == ["cp312"]


@given(st.integers(10, 40), st.sampled_from(["3.{}", "3{}", "cp3{}", "py3{}", "python3.{}"]))
def test_every_spelling_of_a_python_agrees(minor, form):
    assert parse_python(form.format(minor)) == f"cp3{minor}"


@given(st.text("cpy3.10t-\n٣", max_size=8))
def test_a_python_is_canonical_or_refused(text):
    try:
        tag = parse_python(text)
    except UsageError:
        return
    assert parse_python(tag) == tag


@pytest.mark.parametrize(("newline", "encoding"), [("\r\n", "utf-8"), ("\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_files_as_windows_saves_them(newline, encoding):
    assert load(RECIPE.replace("\n", newline), encoding=encoding) == load(RECIPE)


def test_bare_values_keep_their_meaning():
    recipe = load(RECIPE + "[build]\nenv = { A = 1, B = true, C = false, D = 3.10 }", "[toolchain.x]\npython = [3.10]")

    assert recipe.build.env == {"A": "1", "B": "1", "C": "0", "D": "3.10"}
    assert load_settings().toolchains["x"].python == ["3.10"]


@pytest.mark.parametrize("typed", ["flash-attn", "flash_attn", "Flash.Attn"])
def test_a_recipe_in_any_spelling(typed):
    assert load_recipe(typed, load_settings()).name == "flash_attn"
    assert load_recipe("TransformerEngine", load_settings()).name == "transformer_engine"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (RECIPE + "[build]\nrequries = []", "recipe.toml: build.requries: unknown key. Did you mean requires?"),
        (RECIPE + 'needs = ["torch"]', "recipe.toml: source.needs: unknown key. It belongs at the top"),
        ('patches = ["a"]\n' + RECIPE, "It belongs under [source]"),
        ('needs = ["troch"]\n' + RECIPE, "recipe.toml: needs: unknown value 'troch'. Did you mean torch?"),
        ('archs = ["gfx95O"]\n' + RECIPE, "Did you mean gfx950?"),
        (
            RECIPE + "[toolchain.a.build]\nnetwrok = true",
            "toolchain.a.build.netwrok: unknown key. Did you mean network?",
        ),
        (RECIPE + '[build]\nmemory_per_job = "lots"', "build.memory_per_job: 'lots' is not a size"),
        (RECIPE + '[build]\nenv = { A = "{arhc}" }', "Did you mean arch?"),
        (RECIPE + '[build]\nnetwork = "yes"', "expected true or false"),
        ("varies = []\n" + RECIPE + '[build]\nenv = { A = "{arch}" }', 'Add "arch" to varies'),
        (RECIPE + '[build]\nenv.PATH = "$PATH:/x"', 'Give the toolchain setup = ["export PATH=$PATH:/x"]'),
        (RECIPE + 'path = "x"', "it has both git and path"),
        (RECIPE + 'subdirectory = "../x"', "must be a path inside the source tree"),
        (RECIPE + 'patches = ["gone.patch"]', "gone.patch"),
        ('name = "demo"\n[source]\nsdist = "x==1"', "source.sha256: this key is required"),
        ('name = "demo"', "source: none is given"),
        (RECIPE + '[test.source]\ngit = "https://example.invalid/t.git"', "test.source.rev: this key is required"),
        (RECIPE + '[test]\nknown_failures = { "a.py::b" = " " }', "say why this test fails"),
        (RECIPE + '[build]\ncommand = ["make"]', "output.assets: this key is required with build.command"),
        (RECIPE + '[output]\nassets = "a.tar"', "build.command: this key is required with output.assets"),
        (RECIPE + '[build]\nenv.A = "{package:nvidia-cudnn}"', "takes the name that Python imports"),
        ("varies = []\n" + RECIPE + '[build]\nprepend.CPATH = "/{python}"', 'Add "python" to varies'),
        (SOURCE, "name: this key is required"),
        ('name = "../x"\n' + SOURCE, "is not a name"),
        ("name = demo", "is not valid TOML"),
        pytest.param("a = " + "[" * 5000, "line 1 is over the limit of 32", id="deep"),
        pytest.param(RECIPE + "#" * (1 << 20), "over the limit of 1 MiB", id="huge"),
    ],
)
def test_a_wrong_recipe_is_explained(shelf, text, expected):
    Path("recipes/demo").mkdir(parents=True)
    Path("recipes/demo/recipe.toml").write_text(text)

    assert expected in shelf("plan", "demo", "--arch", "gfx950", "--toolchain", "host", code=2).err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["apx", "--arch", "gfx950"], "Did you mean apex?"),
        (["apex", "--arch", "gfx95O"], "Did you mean gfx950?"),
        (["apex"], "Add --arch"),
        (["apex", "--arch", "gfx950", "--python", "3.1"], "Did you mean 3.10?"),
        (["apex", "--arch", "gfx950", "--toolchain", "rocm1O"], "Did you mean rocm10?"),
        (["apex", "--arch", "gfx950", "--env", "A"], "NAME=VALUE"),
        (["apex", "--arch", "gfx950", "--toolchain", "host", "--option", "nonesuch"], "has no option"),
        (["flash-attn", "--arch", "gfx1100", "--toolchain", "host"], "does not support gfx1100"),
        (["apex", "--arch", "gfx90a", "--toolchain", "rocm720"], "has no image for gfx90a"),
    ],
)
def test_a_wrong_command_is_explained(shelf, arguments, expected):
    assert expected in shelf("build", *arguments, code=2).err


def test_layers_stack_in_order():
    text = (
        RECIPE
        + '[build]\nenv = { A = "base", B = "base", C = "base", D = "base" }\n'
        + '[vendor.rocm]\nbuild.env.B = "vendor"\n[vendor.cuda]\nbuild.env.A = "other"\n'
        + '[arch.MI355X]\nbuild.env.E = "arch"\n[arch.gfx942]\nbuild.env.A = "other"\n'
        + '[toolchain.t]\nbuild.env.C = "toolchain"\nsource.rev = "pin"\n'
    )
    override = '[recipe.Demo]\nbuild.env.D = "project"\nsource.git = "https://example.invalid/fork.git"'

    recipe = load(text, override, toolchain="t", arch="gfx950")

    assert recipe.build.env == {"A": "base", "B": "vendor", "C": "toolchain", "D": "project", "E": "arch"}
    assert (recipe.source.git, recipe.source.rev) == ("https://example.invalid/fork.git", "pin")


def test_another_kind_of_source_replaces_the_old_one():
    source = load(RECIPE, '[recipe.demo.source]\npath = "my fork"').source

    assert (source.git, source.rev, source.path) == (None, None, str(Path("my fork").absolute()))


def test_options_combine_and_their_expectations_follow():
    text = RECIPE + '[build]\nenv.ALL = 1\n[expect]\nfiles = ["a", "b", "c"]\n'
    for name in "ab":
        text += f'[option.{name}]\nbuild = {{ unset = ["ALL"], env.{name.upper()} = 1 }}\nexpect.files = ["{name}"]\n'

    recipe = load(text, '[recipe.demo]\noptions = ["a"]', options=["b"])

    assert (recipe.build.env, recipe.build.unset, recipe.expect.files) == ({"A": "1", "B": "1"}, ["ALL"], ["a", "b"])


def test_an_option_that_only_chooses_tests_is_no_build_option():
    text = RECIPE + '[test]\npytest = "a.py"\n[option.all]\ntest.pytest = "tests"\n[option.b]\nbuild.env.B = 1'

    recipe = load(text, options=["all", "b"])

    assert (recipe.options, recipe.build_options, recipe.test.pytest) == (["all", "b"], ["b"], ["tests"])


def test_the_source_of_tests_stacks_as_the_source_does():
    text = RECIPE + '[test.source]\ngit = "https://example.invalid/t.git"\nrev = "v1"'

    assert load(RECIPE).test.source is None
    assert load(text, '[recipe.demo]\ntest.source.rev = "v2"').test.source.git == "https://example.invalid/t.git"
    replaced = load(text, '[recipe.demo]\ntest.source.path = "tests"').test.source
    assert (replaced.git, replaced.rev, replaced.path) == (None, None, str(Path("tests").absolute()))


def test_a_name_matches_exactly_first_and_loosely_only_where_that_is_unambiguous():
    for name in ("my-ops", "myops", "my_op.s"):
        Path("recipes", name).mkdir(parents=True)
        Path("recipes", name, "recipe.toml").write_text(f'name = "{name}"\n{SOURCE}')
    Path("shelf.toml").write_text("[recipe.MyOps]\nbuild.network = true")
    settings = load_settings()

    recipes = [load_recipe(typed, settings) for typed in ("My_Ops", "myops")]
    assert [(recipe.name, recipe.build.network) for recipe in recipes] == [("my-ops", False), ("myops", True)]
    with pytest.raises(UsageError, match=r"could mean my_op\.s or my-ops or myops"):
        load_recipe("m-yops", settings)


def test_a_misspelt_override_is_not_ignored():
    with pytest.raises(UsageError, match=r"dmeo: unknown recipe.+Did you mean demo"):
        load(RECIPE, "[recipe.dmeo]\nbuild.network = true")
    with pytest.raises(UsageError, match="Did you mean rocm10"):
        load(RECIPE, "[recipe.demo.toolchain.rcom10]\nbuild.network = true")


def test_the_store_comes_from_flag_then_variable_then_file(monkeypatch, tmp_path):
    (tmp_path / "below").mkdir()
    assert load_settings().store == str(tmp_path / ".shelf/store")
    Path("shelf.toml").write_text('store = "in file"')
    monkeypatch.chdir("below")
    assert load_settings().store == str(tmp_path / "in file")
    monkeypatch.setenv("SHELF_STORE", "s3://variable")
    assert (load_settings().store, load_settings("flag").store) == ("s3://variable", str(tmp_path / "below/flag"))


def test_a_new_recipe_is_listed_and_never_overwritten(shelf):
    shelf("recipes", "new", "my-ops")

    listed = {recipe["name"]: recipe["shipped"] for recipe in shelf("recipes", "--json").json["recipes"]}
    assert (listed["my-ops"], listed["apex"]) == (False, True)
    assert tomllib.loads(shelf("recipes", "show", "my_ops", "--arch", "gfx950").out)["needs"] == ["rocm", "torch"]
    assert "exists" in shelf("recipes", "new", "my-ops", code=2).err
    assert "[recipe.apex]" in shelf("recipes", "new", "Apex", code=2).err


def test_the_schemas_accept_what_ships_and_catch_a_slip(shelf):
    recipes, settings = shelf("recipes", "schema").json, shelf("recipes", "schema", "--settings").json
    assert recipes["properties"]["varies"]["description"].startswith("The axes that change the wheel")

    for file in shipped_recipes().glob("*/recipe.toml"):
        jsonschema.validate(tomllib.loads(file.read_text()), recipes)
    for file in shipped_recipes().parent.glob("examples/*/shelf.toml"):
        jsonschema.validate(tomllib.loads(file.read_text()), settings)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"name": "x", "build": {"requries": []}}, recipes)
