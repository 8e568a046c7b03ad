"""The docs: their commands, run on a package installed outside the checkout, and their links."""

import json
import os
import re
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from pidlr.runtime.files import REPOSITORY_ROOT
from tests.synthetic import generate_planted_rows, write_csv

PIP_OFFLINE_FLAGS = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]


def run_pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *map(str, arguments), *PIP_OFFLINE_FLAGS], check=True
    )


def list_package_files(site_directory):
    package = site_directory / "pidlr"
    return {
        path.relative_to(package)
        for path in package.rglob("*.*")
        if "__pycache__" not in path.parts
    }


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    run_pip("wheel", REPOSITORY_ROOT, "--wheel-dir", directory)
    run_pip("install", *directory.glob("*.whl"), "--target", directory)
    return directory


def test_git_url_installs_same_files_as_wheel(site_directory, tmp_path):
    repository = tmp_path / "repository"
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "--quiet", repository], check=True)
    for command in (["add", "."], ["commit", "--quiet", "-m", "The working tree"]):
        subprocess.run(
            [*git, f"--git-dir={repository}/.git", *command], cwd=REPOSITORY_ROOT, check=True
        )
    run_pip("install", f"git+{repository.as_uri()}", "--target", tmp_path / "site")
    assert list_package_files(tmp_path / "site") == list_package_files(site_directory)


def test_tutorial_commands_produce_recommendations(site_directory, backbone, tmp_path, monkeypatch):
    # The tests have no network, so a tiny model stands in for the text encoder in the Hub's cache.
    repository = tmp_path / "hub" / "models--sentence-transformers--all-MiniLM-L6-v2"
    commit = "0" * 40
    shutil.copytree(backbone, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(repository.parent))

    events, items, _ = generate_planted_rows(users=120)
    titles = dict(items) | {
        "i0": "Alien (1979)",
        "i8": "Blade Runner",
        "i16": "Aliens",
        "i1": "Heat",
    }
    rows = [
        (item[1:], title, f"kind {int(item[1:]) % 8}|film", 1950 + int(item[1:]) % 70)
        for item, title in titles.items()
    ]
    write_csv(tmp_path / "catalogue.csv", ["movieId", "title", "genres", "year"], rows)
    rows = [
        (int(user[1:]) - 1, item[1:], f"2024-01-{time + 1:02} 18:30") for user, item, time in events
    ]
    original_events = write_csv(
        tmp_path / "events.csv", ["userId", "movieId", "timestamp"], rows
    ).read_bytes()

    page = (REPOSITORY_ROOT / "docs" / "tutorial.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    code += f"assert pidlr.__file__.startswith({str(site_directory)!r})"
    path = os.pathsep.join([str(site_directory / "bin"), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-ec", f'{script} "$0" -c "$1"', sys.executable, code],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(site_directory)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stdout + result.stderr
    assert "attributes from the column year: numbers, in bins" in result.stdout
    ranked_ids = re.findall(r"^ \d\. .*\[id (\d+),", result.stdout, re.MULTILINE)
    assert [int(item) % 8 for item in ranked_ids] == [0] * 5
    json_items = json.loads(re.search(r"^\[\n.*?^\]", result.stdout, re.MULTILINE | re.DOTALL)[0])
    assert {item["title"] for item in json_items} == {"Alien (1979)", "Aliens", "Heat"}
    assert pq.read_table(tmp_path / "shop/results/recommendations.parquet").num_rows == 1200
    assert (tmp_path / "events.csv").read_bytes() == original_events


def test_init_rejects_invalid_files_and_keeps_existing_config(site_directory, tmp_path):
    def run_init():
        command = [site_directory / "bin" / "pidlr", "init", ".", "--interactions", "events.csv"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    write_csv(tmp_path / "events.csv", ["user", "item", "date"], [("a", "b", "soon")])
    assert run_init().startswith("Error: events.csv, data row 1: the timestamp 'soon' cannot")
    assert not (tmp_path / "config.yaml").exists()
    (tmp_path / "config.yaml").write_text("mine")
    assert "already exists" in run_init()


def test_reference_page_matches_config_classes():
    result = subprocess.run(
        [sys.executable, REPOSITORY_ROOT / "docs/reference.py"], capture_output=True, text=True
    )
    assert result.stdout == (REPOSITORY_ROOT / "docs" / "reference.md").read_text(), result.stderr


def read_prose(page):
    """Return the Markdown of `page` without its fenced code blocks."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_and_anchors_resolve():
    pages = [*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page))
    ]
    assert links
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert broken == []
