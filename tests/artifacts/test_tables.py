import pyarrow as pa
import pytest
from pandera.errors import SchemaError

from pidlr.artifacts.tables import read_table, write_table
from pidlr.errors import UserError

VALID_TABLE = pa.table({"instance": [0, 1], "answer": ["a", "b"]})


@pytest.mark.parametrize("instances", [[2, 2], [2, -1], [2, None]])
def test_schema_violation_leaves_no_file(tmp_path, instances):
    invalid_table = pa.table({"instance": instances, "answer": ["a", "b"]})
    with pytest.raises(SchemaError):
        write_table(tmp_path / "answers.parquet", [VALID_TABLE, invalid_table])
    assert not list(tmp_path.iterdir())


def test_corrupt_file_error_names_the_path(tmp_path):
    path = tmp_path / "answers.parquet"
    write_table(path, VALID_TABLE)
    assert read_table(path) == VALID_TABLE
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"answers\.parquet cannot be read"):
        read_table(path)
