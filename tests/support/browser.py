from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support.project import need


@contextmanager
def opened(path, **options):
    """The page in Chromium. It may raise no error or dialog, and load nothing besides itself."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("google-chrome", "chromium"))
        page, trouble = browser.new_page(offline=True, **options), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url != path.as_uri() and trouble.append(request.url))
        page.goto(path.as_uri())
        yield page
        browser.close()
    assert trouble == []
