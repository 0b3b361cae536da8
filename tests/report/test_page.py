"""The report shows a user's markup as text: in its source, and as a browser builds it."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import textray
from samples import TINY, config, saved_model, write_csv

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
SCRIPT = "<script>document.title='ran'</script>"
BREAKOUT = '"></title></svg><img src=x onerror="document.title=\'ran\'">'

needs_browser = pytest.mark.skipif(not BROWSER, reason="needs chromium or google-chrome")


def as_written(path):
    return path.read_text("utf-8")


def in_browser(path):
    """Return a page's HTML after a browser has loaded it, and run any script in it."""
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={path}.profile"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [BROWSER, *flags, "--dump-dom", path.as_uri()]
    return subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.attributes = set()
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.mark.slow
@needs_browser
@pytest.mark.parametrize("payload", [SCRIPT, BREAKOUT])
def test_the_browser_would_run_what_was_not_escaped(file, payload):
    unescaped = file(f"<title>still</title><p>{payload}", "raw.html")
    assert "ran" in Page(in_browser(unescaped)).texts


@pytest.mark.parametrize(
    "read", [as_written, pytest.param(in_browser, marks=[pytest.mark.slow, needs_browser])]
)
@pytest.mark.parametrize("classes", [2, 200])
def test_markup_in_a_text_a_label_or_a_file_name_stays_text(tmp_path, classes, read):
    labels = [SCRIPT, BREAKOUT, *map(str, range(classes - 2))]
    model = saved_model(tmp_path / "model", config(labels=labels, **TINY))
    rows = [(f"{SCRIPT} {BREAKOUT}", label) for label in [*labels, f"new {SCRIPT}"]]
    data = write_csv(tmp_path / "<b>a.csv", rows)
    textray.evaluate(model, data, report=tmp_path / "report.html")

    page = Page(read(tmp_path / "report.html"))
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert {SCRIPT, BREAKOUT, f"new {SCRIPT}", f"{SCRIPT} {BREAKOUT}", str(data)} <= set(page.texts)
    assert any("never saw" in text for text in page.texts)
    assert ("rect" in page.tags) == (classes == 200)
