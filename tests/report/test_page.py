"""The report, as a browser builds it."""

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

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs chromium or google-chrome")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
        ]
        flags += ["--disable-background-networking", "--disable-component-update"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={path}.profile"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        command = [BROWSER, *flags, "--dump-dom", path.as_uri()]
        self.feed(
            subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()
        )

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.mark.parametrize("payload", [SCRIPT, BREAKOUT])
def test_the_browser_would_run_what_was_not_escaped(file, payload):
    assert "ran" in Page(file(f"<title>still</title><p>{payload}", "raw.html")).texts


@pytest.mark.parametrize("classes", [2, 200])
def test_markup_in_a_text_a_label_or_a_file_name_stays_text(without_ray, tmp_path, classes):
    labels = [SCRIPT, BREAKOUT, *map(str, range(classes - 2))]
    model = saved_model(tmp_path / "model", config(labels=labels, **TINY))
    rows = [(f"{SCRIPT} {BREAKOUT}", label) for label in [*labels, f"new {SCRIPT}"]]
    data = write_csv(tmp_path / "<b>a.csv", rows)
    textray.evaluate(model, data, report=tmp_path / "report.html")

    page = Page(tmp_path / "report.html")
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert {SCRIPT, BREAKOUT, f"new {SCRIPT}", f"{SCRIPT} {BREAKOUT}", str(data)} <= set(page.texts)
    assert any("never saw" in text for text in page.texts)
    assert ("rect" in page.tags) == (classes == 200)
