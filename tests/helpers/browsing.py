"""Reading pages in Chromium as a person would, and running the lines that they offer."""

import subprocess

from tests.helpers.stores import PIP_RUNNER

NARROWEST = 320
# Each piece of text that leaves the window, or the cell or box that it belongs to.
_CUT_OFF = """() => {
    const found = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const text = texts.currentNode, range = document.createRange();
        const box = text.parentElement.closest(".badge, td, th, pre, dd, .alert, main, nav")?.getBoundingClientRect();
        range.selectNodeContents(text);
        const right = range.getBoundingClientRect().right;
        const limit = Math.min(box?.right ?? 0, innerWidth) + (text.parentElement.closest("pre") ? 8 : 1);
        if (text.data.trim() && right > limit) found.push(text.data);
    }
    return document.documentElement.scrollWidth > innerWidth ? ["the page", ...found] : found;
}"""


def plain(text):
    return " ".join(text.split())


def texts(page, selector):
    page.wait_for_load_state()  # a click returns before the new page's scripts have run
    return [plain(text) for text in page.locator(selector).all_inner_texts()]


def rows(page, table):
    page.wait_for_load_state()
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    return [list(map(plain, row)) for row in page.locator(f"{table} tbody tr").evaluate_all(cells)]


def copied(page, number=0):
    page.get_by_role("button").nth(number).click()
    page.get_by_role("button", name="Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()")


def cut_off(page, widths=(NARROWEST, 900, 1280)):
    found = {}
    for width in widths:
        page.set_viewport_size({"width": width, "height": 800})
        if parts := page.evaluate(_CUT_OFF):
            found[width] = parts
    return found


def run_line(line, venv, **env):
    """Through a real shell, in which `pip` is that of the environment."""
    script = f'pip() {{ "$PYTHON" "$PIP" "$@"; }}\n{line}'
    env = venv.env | {"PYTHON": str(venv.python), "PIP": str(PIP_RUNNER), **env}
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
