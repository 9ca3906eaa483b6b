import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Fails its test if a page logs an error, or loads anything but itself and the store's own data."""
    faults, contexts = [], []

    def note(request):
        is_data = request.url.endswith(".js") and request.url.startswith(request.frame.url.rsplit("/", 3)[0])
        if not request.is_navigation_request() and not is_data:
            faults.append(request.url)

    def opened(**options):
        contexts.append(browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", note)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def page(open_page):
    return open_page()
