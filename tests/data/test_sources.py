import hashlib
import http.server
import threading

import pytest

from funcnet import FuncnetError
from funcnet.data.encoding import read_joined
from funcnet.data.sources import Download, find_files

CONTENT = b"public text\n"
DIGEST = hashlib.sha256(CONTENT).hexdigest()


def text_of(source):
    return "".join(read_joined(find_files(source)))


def test_folders_and_patterns_are_read_in_order(tmp_path, caplog):
    folder = tmp_path / "books [1]"
    files = {
        "b.txt": b"two\n",
        "a.txt": b"one",
        "sub/c.txt": b"three",
        ".hidden": b"no",
        "cover.png": bytes(9),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    assert text_of(str(folder)) == text_of(f"{folder}/**/*.txt") == "one\ntwo\nthree"
    assert "Skipped 1 file(s)" in caplog.text
    (folder / "sub/loop").symlink_to(folder)
    (folder / "dangling.txt").symlink_to(folder / "gone")
    (folder / "run").mkdir()
    for name in ("manifest.json", "config.yaml"):
        (folder / "run" / name).write_text("not data")
    assert text_of(str(folder)) == text_of(f"{folder}/**/*") == "one\ntwo\nthree"
    assert text_of([f"{folder}/b.txt", f"{folder}/a.*"]) == "two\none"
    for source, message in [
        ("*.md", "No file matches"),
        ("x", "does not exist"),
        ("cover.png", "not UTF-8 text"),
    ]:
        with pytest.raises(FuncnetError, match=message):
            text_of(f"{folder}/{source}")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address of a server on loopback, and the paths that it is asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if self.path == "/text" else 404)
            self.end_headers()
            self.wfile.write(CONTENT)

    monkeypatch.setenv("FUNCNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", asked
        running.shutdown()


def test_a_download_is_fetched_once(server):
    address, asked = server
    assert [text_of(Download(f"{address}/text", DIGEST, "set/a.txt")) for _ in "12"] == ["public text\n"] * 2
    assert asked == ["/text"]


@pytest.mark.parametrize(("path", "digest", "cause"), [("text", "0" * 64, "SHA256"), ("gone", DIGEST, "404")])
def test_a_failed_download_says_why_and_keeps_nothing(server, tmp_path, path, digest, cause):
    with pytest.raises(FuncnetError, match=f"(?s){cause}.*FUNCNET_DATA"):
        text_of(Download(f"{server[0]}/{path}", digest, "a.txt"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_local_folder_comes_first_and_is_checked(server, tmp_path, monkeypatch):
    monkeypatch.setenv("FUNCNET_DATA", str(tmp_path))
    download = Download(f"{server[0]}/text", DIGEST, "a.txt")
    (tmp_path / "a.txt").write_bytes(CONTENT)
    assert text_of(download) == "public text\n"
    (tmp_path / "a.txt").write_bytes(b"other")
    with pytest.raises(FuncnetError, match="the config expects"):
        text_of(download)
    assert not server[1]
