"""shelf changes a pin or a list in a file that a person wrote, and leaves the rest as it is."""

import tomllib
from pathlib import Path

import pytest

from shelf.config.toml_edits import EditedToml
from shelf.config.toml_lists import Item

KEYS = ["recipe", "my.ops", "source"]
HEADER = '[recipe."my.ops".source]\n'
LAYOUTS = {
    "a table": f'# top\n{HEADER}rev = "v1" # why\n\n# Of the next.\n[slurm]\n',
    "dotted keys": '[recipe."my.ops"]\nsource.rev = "v1"\nneeds = []\nsource.git = "x"\n\n[slurm]\n',
    "dotted from the top": 'recipe."my.ops".source.rev = "v1"\nstore = "s"\n',
    "an inline table": '[recipe."my.ops"]\nsource = { rev = "v1" }  # why\n',
    "inline tables in each other": 'recipe = { "my.ops" = { source = { rev = "v1" } } }\n',
    "tables out of order": f'{HEADER}rev = "v1"\n[slurm]\n[recipe."my.ops".build]\n[[recipe."my.ops".source.extra]]\n',
    "no final line end": f'{HEADER}  rev = "v1"',
}


def edited(content, change):
    path = Path("shelf.toml")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    document = EditedToml(path)
    change(document)
    return document.content


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_value_is_set_and_a_key_is_added_in_any_layout(layout):
    text = LAYOUTS[layout]
    assert edited(text, lambda file: file.set([*KEYS, "rev"], "v2")).decode() == text.replace("v1", "v2")
    for keys in (KEYS, [*KEYS[:2], "vendor", "rocm", "source"]):
        table = tomllib.loads(edited(text, lambda file, keys=keys: file.set([*keys, "patches"], ["a"])).decode())
        for key in keys:
            table = table[key]
        assert table["patches"] == ["a"]


def test_a_new_key_goes_above_the_comment_of_the_next_table():
    text = edited(LAYOUTS["a table"], lambda file: file.set([*KEYS, "patches"], ["a"])).decode()
    assert text == LAYOUTS["a table"].replace("why\n", 'why\npatches = ["a"]\n')


@pytest.mark.parametrize(
    ("mark", "encoding", "end"),
    [("", "utf-8", "\r\n"), ("\ufeff", "utf-8", "\r"), ("\ufeff", "utf-16-le", "\r\n"), ("\ufeff", "utf-16-be", "\n")],
)
def test_the_encoding_and_the_line_ends_stay(mark, encoding, end):
    def saved(text):
        return (mark + text.replace("\n", end)).encode(encoding)

    text = f"# é\n{HEADER}"
    assert edited(saved(text), lambda file: file.set([*KEYS, "rev"], "v2")) == saved(f'{text}rev = "v2"\n')


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('patches = "a" # why\n', 'patches = ["new", "a"] # why\n'),
        ("patches = ['a]#', 'b']\n", "patches = [\"new\", 'a]#']\n"),
        (
            'patches = [\n  # A.\n  "a" # a\n  , "b" # b\n  # End.\n]\n',
            'patches = [\n  "new",\n  # A.\n  "a", # a\n  # End.\n]\n',
        ),
        (
            "# A.\n[recipe.'my.ops'.source.patches]\nold = '''\n[x]\n# y\n'''\n# Next.\n[slurm]\n",
            "[[recipe.'my.ops'.source.patches]]\nfile = \"new\"\n\n"
            "# A.\n[[recipe.'my.ops'.source.patches]]\nold = '''\n[x]\n# y\n'''\n# Next.\n[slurm]\n",
        ),
    ],
)
def test_an_item_keeps_its_text_and_its_comments(old, new):
    def change(file):
        file.rewrite_list([*KEYS, "patches"], [Item(None, "new"), Item(0)], lambda name: {"file": name})

    assert edited(HEADER + old, change).decode() == HEADER + new


def test_a_list_of_tables_that_is_emptied_stays_a_list():
    text = '[source]\nrev = "v1"\n\n# A.\n[[source.patches]]\nfile = "a"\n\n[build]\n'
    emptied = edited(text, lambda file: file.rewrite_list(["source", "patches"], [], dict))
    assert emptied.decode() == '[source]\nrev = "v1"\npatches = []\n\n[build]\n'
