import pytest

from pidlr.artifacts import keys


@pytest.fixture
def hash_after_writing(tmp_path, monkeypatch):
    """Return a function that writes a module of a stub package and hashes `pidlr.stage`."""
    monkeypatch.setattr(keys, "REPOSITORY_ROOT", tmp_path)

    def write_and_hash(name, source):
        path = tmp_path / "pidlr" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
        return keys.Fingerprints(tmp_path / "cache.json").hash_code(("pidlr.stage",))

    return write_and_hash


@pytest.mark.parametrize(
    "statement",
    [
        "lazy from pidlr import helper",
        "def run():\n    from pidlr.helper import X",
        "import pidlr.helper",
        "from .helper import X",
    ],
)
def test_code_hash_follows_imports_and_ignores_comments(hash_after_writing, statement):
    hash_after_writing("helper", "X = 1\n")
    original = hash_after_writing("stage", statement)
    assert hash_after_writing("helper", '"""A docstring."""\nX = 1  # a comment\n') == original
    assert hash_after_writing("unrelated", "X = 2\n") == original
    assert hash_after_writing("helper", "X = 22\n") != original


def test_code_hash_distinguishes_falsy_constants(hash_after_writing):
    constants = ["0", "None", "False", "''", "'0'"]
    hashes = {hash_after_writing("stage", f"X = {constant}\n") for constant in constants}
    assert len(hashes) == len(constants)


def test_code_hash_ignores_an_error_message_but_not_the_error_type(hash_after_writing):
    original = hash_after_writing("stage", "raise KeyError('a')")
    assert hash_after_writing("stage", "raise KeyError('reworded')") == original
    assert hash_after_writing("stage", "raise OSError('a')") != original


def test_code_hash_covers_config_methods_and_their_helpers_but_not_fields(hash_after_writing):
    section = "_A = {}\nclass Section:\n    size: int = {}\n    def get(self): return _A\n"
    hash_after_writing("config/__init__", "from pidlr.config.section import Section")
    hash_after_writing("stage", "from pidlr.config import Section")
    original = hash_after_writing("config/section", section.format(1, 1))
    assert hash_after_writing("config/section", section.format(1, 22)) == original
    assert hash_after_writing("config/section", section.format(333, 1)) != original


def test_code_hash_is_independent_of_the_python_version(hash_after_writing):
    # From 3.11 to 3.15, these quotes are unparsed differently, and AST nodes gain fields.
    source = "import os\ndef show(row):\n    return f\"{row['name']}\"\n"
    assert hash_after_writing("stage", source) == "20cd3e1163b5"


def test_cache_entry_is_recomputed_for_a_new_stamp_or_cache_version(tmp_path, monkeypatch):
    def get_value(stamp, computed):
        fingerprints = keys.Fingerprints(tmp_path / "cache.json")
        value = fingerprints.get_or_compute("name", stamp, lambda: computed)
        fingerprints.save()
        return value

    assert [get_value(1, "a"), get_value(1, "b"), get_value(2, "c")] == ["a", "a", "c"]
    monkeypatch.setattr(keys, "CACHE_VERSION", keys.CACHE_VERSION + 1)
    assert get_value(2, "d") == "d"
