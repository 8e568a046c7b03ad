"""What a small job imports."""

import subprocess
import sys

SCRIPT = """
import sys
from pathlib import Path

import pidlr.data.instances, pidlr.evaluation.predictions, pidlr.evaluation.table
import pyarrow as pa
from pidlr.artifacts.tables import read_table, write_table
from pandera.errors import SchemaError

path = Path("answers.parquet")
write_table(path, pa.table({"instance": [0], "answer": ["A"]}))
try:
    write_table(path, pa.table({"instance": [-1], "answer": ["A"]}))
except SchemaError:
    print("rejected")
print([name for name in ("duckdb", "pandas", "scipy.stats", "torch") if name in sys.modules])
print(read_table(path).to_pandas()["answer"].tolist())
"""


def test_tables_are_validated_without_heavy_imports_and_pandas_stays_usable(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout.splitlines() == ["rejected", "[]", "['A']"], result.stderr
