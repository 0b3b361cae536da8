"""The real hub client, against a server on loopback that answers as the hub does."""

import hashlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textray
from samples import bare_environment, cli, reviews, write_csv

COMMIT = "c" * 40
REPOSITORY = "fancyzhx/ag_news"


def parquet(rows, seed):
    texts = [f"{text}\\nend" for text, _ in reviews(rows, seed)]
    pq.write_table(pa.table({"text": texts, "label": [0, 3] * (rows // 2)}), out := io.BytesIO())
    return out.getvalue()


FILES = {
    "README.md": b"A card",
    "data/train-00000-of-00001.parquet": parquet(200, 1),
    "data/test-00000-of-00001.parquet": parquet(10, 2),
}
TREE = [
    {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
    for path, content in FILES.items()
]
PAGES = {
    f"/api/datasets/{REPOSITORY}/revision/main": json.dumps({"id": REPOSITORY, "sha": COMMIT}),
    f"/api/datasets/{REPOSITORY}/tree/{COMMIT}": json.dumps(TREE),
}
ANSWERS = {path: page.encode() for path, page in PAGES.items()} | {
    f"/datasets/{REPOSITORY}/resolve/{COMMIT}/{path}": content for path, content in FILES.items()
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = ANSWERS.get(path := unquote(urlsplit(self.path).path), b"")
        self.server.asked.add(path)
        self.send_response(200 if body else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = set()
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(hub, tmp_path):
    endpoint = f"http://127.0.0.1:{hub.server_port}"
    under_test = Path(textray.__file__).parents[1]  # which need not be the installed copy
    shell = bare_environment(HF_ENDPOINT=endpoint, HOME=tmp_path, PYTHONPATH=under_test)
    return lambda *arguments, **more: cli(*arguments, cwd=tmp_path, env=shell | more)


def test_a_name_gives_the_named_classes_and_the_test_split_and_is_cached(hub, run, tmp_path):
    result = run("prepare", "ag_news", "--out", "out", "--json")
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert (found["labels"], found["splits"]["test"]) == ({"Sci/Tech": 100, "World": 100}, 10)
    test = pq.read_table(tmp_path / "out/test-00000.parquet")["fields"].to_pylist()
    assert sorted(test) == sorted([f"{text}\nend"] for text, _ in reviews(10, 2))
    assert hub.asked == {path for path in ANSWERS if "README" not in path}

    assert json.loads(run("inspect", "ag_news", "--json", HF_HUB_OFFLINE="1").stdout)["rows"] == 200


def test_a_local_folder_of_that_name_comes_first(hub, run, tmp_path):
    (tmp_path / "ag_news").mkdir()
    write_csv(tmp_path / "ag_news/train.csv", reviews(7))
    assert json.loads(run("inspect", "ag_news", "--json").stdout)["rows"] == 7
    assert not hub.asked


def test_a_corpus_that_the_hub_lacks_gets_a_message(run):
    result = run("inspect", "dbpedia")
    assert result.returncode == 2
    assert "dbpedia cannot be fetched" in result.stderr
