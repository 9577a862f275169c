"""Manifests, and fetching their files from a local test server or a mirror."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest

from seqgen.errors import UserError
from seqgen.files import write_bytes, write_text
from seqgen.preprocessing.download import Manifest, download_source

CONTENT = bytes(range(256)) * 400
FILE_PATH = "宋词/ci 0.json"


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(unquote(self.path))
        failure = self.server.failures.pop(0) if self.server.failures else None
        if isinstance(failure, int):
            return self.send_error(failure)
        self.send_response(200)
        if failure != "truncated, no length":
            self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(CONTENT if failure is None else CONTENT[::-1] if failure == "corrupt" else CONTENT[:1000])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.requests = []
        server.failures = []  # how the next responses fail
        server.url = f"http://127.0.0.1:{server.server_port}"
        files = {FILE_PATH: hashlib.sha256(CONTENT).hexdigest()}
        Manifest(files=files, url=f"{server.url}/public", mirror_folder="poetry").write(tmp_path / "manifest.json")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetch_content(directory, mirror=None):
    download_source(directory / "manifest.json", directory / "raw", directory / "cache", mirror)
    return (directory / "raw" / FILE_PATH).read_bytes()


def list_fetched_files(directory):
    return [file for name in ("raw", "cache") for file in (directory / name).rglob("*") if file.is_file()]


def test_a_file_is_fetched_once_with_a_progress_bar(server, tmp_path, capsys):
    assert fetch_content(tmp_path) == fetch_content(tmp_path) == CONTENT
    assert server.requests == [f"/public/{FILE_PATH}"]
    assert "100%" in capsys.readouterr().err


def test_a_mirror_replaces_the_public_address(server, tmp_path):
    assert fetch_content(tmp_path, f"{server.url}/mirror/") == CONTENT
    assert server.requests == [f"/mirror/poetry/{FILE_PATH}"]


def test_a_mirror_may_be_a_directory(server, tmp_path):
    write_bytes(tmp_path / "mirror/poetry" / FILE_PATH, CONTENT)
    assert fetch_content(tmp_path, str(tmp_path / "mirror")) == CONTENT
    assert not server.requests


@pytest.mark.parametrize(
    ("mirror_path", "message"), [("other.json", "could not get"), (FILE_PATH, "truncated or corrupt")]
)
def test_a_file_that_the_mirror_lacks_comes_from_its_own_url(server, tmp_path, mirror_path, message):
    write_bytes(tmp_path / "mirror/poetry" / mirror_path, CONTENT[1:])
    with pytest.warns(UserWarning, match=message):
        assert fetch_content(tmp_path, str(tmp_path / "mirror")) == CONTENT
    assert server.requests == [f"/public/{FILE_PATH}"]


def test_files_of_one_name_keep_their_paths(tmp_path):
    contents = {"train/a.txt": b"one", "test/a.txt": b"two"}
    for name, content in contents.items():
        write_bytes(tmp_path / name, content)
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    Manifest(files=checksums).write(tmp_path / "manifest.json")
    download_source(tmp_path / "manifest.json", tmp_path / "raw", tmp_path / "cache")
    assert {name: (tmp_path / "raw" / name).read_bytes() for name in contents} == contents


def test_a_path_outside_the_destination_is_refused(tmp_path):
    write_bytes(tmp_path / "a.txt", CONTENT)
    Manifest(files={"../a.txt": hashlib.sha256(CONTENT).hexdigest()}).write(tmp_path / "mine/manifest.json")
    with pytest.raises(UserError, match="must be relative"):
        download_source(tmp_path / "mine/manifest.json", tmp_path / "copies/raw", tmp_path / "cache")


@pytest.mark.parametrize("name", ["manifest.json", "data/sources/mine.json", "mine.json"])
def test_a_manifest_of_any_name_is_read_and_its_syntax_error_is_reported(name, tmp_path):
    path = tmp_path / name
    write_bytes(path.with_name("a.bin"), CONTENT)
    Manifest(files={"a.bin": hashlib.sha256(CONTENT).hexdigest()}).write(path)
    download_source(path, tmp_path / "raw", tmp_path / "cache")
    assert [file.name for file in (tmp_path / "raw").iterdir()] == ["a.bin"]
    write_text(path, path.read_text().replace(",", "", 1))
    with pytest.raises(UserError, match=f"{path.name} is not valid JSON"):
        download_source(path, tmp_path / "raw", tmp_path / "cache")


def test_a_misspelt_key_does_not_turn_a_manifest_into_data(tmp_path):
    write_text(tmp_path / "manifest.json", '{"file": {}}')
    with pytest.raises(UserError, match="files is missing"):
        fetch_content(tmp_path)


def test_a_data_file_with_the_key_files_is_not_a_manifest(tmp_path):
    content = b'{"files": [{"text": "One."}, {"text": "Two."}]}'
    write_bytes(tmp_path / "mine.json", content)
    download_source(tmp_path / "mine.json", tmp_path / "raw", tmp_path / "cache")
    assert (tmp_path / "raw/mine.json").read_bytes() == content


parametrize_failures = pytest.mark.parametrize("failure", ["truncated", "truncated, no length", "corrupt", 503])


@parametrize_failures
def test_a_transient_failure_is_retried(server, tmp_path, failure):
    server.failures += [failure, failure]
    assert fetch_content(tmp_path) == CONTENT
    assert len(server.requests) == 3


@parametrize_failures
def test_a_persistent_failure_is_reported_and_leaves_no_file(server, tmp_path, failure):
    server.failures += [failure] * 3
    with pytest.raises(UserError, match=FILE_PATH):
        fetch_content(tmp_path)
    assert not list_fetched_files(tmp_path)


def test_a_damaged_copy_in_the_cache_is_fetched_again(server, tmp_path):
    fetch_content(tmp_path)
    for file in list_fetched_files(tmp_path):
        file.write_bytes(b"damaged")
    assert fetch_content(tmp_path) == CONTENT
