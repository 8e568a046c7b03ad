import hashlib
import socket
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from pidlr.config import Download
from pidlr.data.download import download_files
from pidlr.errors import UserError

CONTENT = b"hello\n"
SHA256 = "sha256:" + hashlib.sha256(CONTENT).hexdigest()
GIT_BLOB_ID = "git:ce013625030ba8dba906f756967f9e9ca394464a"  # echo hello | git hash-object --stdin


@pytest.fixture
def url(tmp_path):
    (tmp_path / "served" / "sub").mkdir(parents=True)
    (tmp_path / "served" / "sub" / "a.txt").write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def unreachable_url():
    with socket.socket() as reserved_socket:  # bound but not listening
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved_socket.getsockname()[1]}"


def download_and_read(url, directory, checksum=SHA256):
    download_files(
        Download(url=url, into="x", files={"sub/a.txt": checksum}), directory, ["sub/a.txt"]
    )
    return (directory / "sub" / "a.txt").read_bytes()


@pytest.mark.parametrize("checksum", [SHA256, GIT_BLOB_ID])
def test_download_is_verified_and_cached(url, unreachable_url, tmp_path, checksum):
    assert download_and_read(url, tmp_path / "cache", checksum) == CONTENT
    assert download_and_read(unreachable_url, tmp_path / "cache", checksum) == CONTENT


def test_checksum_mismatch_discards_download(url, tmp_path):
    with pytest.raises(UserError, match="not the declared file"):
        download_and_read(url, tmp_path / "cache", "sha256:" + "0" * 64)
    assert not list((tmp_path / "cache" / "sub").iterdir())


def test_existing_file_is_never_replaced(url, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "a.txt").write_text("mine")
    with pytest.raises(UserError, match="Move it away"):
        download_and_read(url, tmp_path)
    assert (tmp_path / "sub" / "a.txt").read_text() == "mine"


def test_unreachable_host_error_lists_urls_and_paths(unreachable_url, tmp_path):
    with pytest.raises(UserError) as error:
        download_and_read(unreachable_url, tmp_path)
    assert f"{unreachable_url}/sub/a.txt\n    -> {tmp_path}/sub/a.txt" in str(error.value)


def test_files_are_extracted_from_wheel_downloaded_by_pip(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "sample-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("sample/data/a.txt", CONTENT)
        wheel.writestr("sample-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        wheel.writestr(
            "sample-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n"
        )
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    download_files(
        Download(wheel="sample==1.0", into="x", files={"a.txt": SHA256}), tmp_path / "x", ["a.txt"]
    )
    assert (tmp_path / "x" / "a.txt").read_bytes() == CONTENT
