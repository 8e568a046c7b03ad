"""Run a reader on files that a test writes, and return its rows."""

from dataclasses import dataclass

from pidlr.config import TableLayout, TablesSource
from pidlr.data.read_report import ReadReport
from pidlr.data.readers import read_source
from pidlr.data.sources import get_source_files
from pidlr.data.sql import connect

EVENTS = "user_id,item_id,timestamp\nu,a,1\nu,b,2\nu,c,3\n"


@dataclass
class SourceRows:
    report: ReadReport
    events: list[dict]
    items: list[dict]
    triples: list[tuple]
    rejections: set[tuple]

    def list_events(self, *columns):
        return [tuple(event[column] for column in columns) for event in self.events]

    def get_titles(self):
        return {item["item_id"]: item["title"] for item in self.items}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read_rows(source):
    layout = source if isinstance(source, TableLayout) else TableLayout()
    with connect() as db:
        report = read_source(db, get_source_files(source, None), source.format, layout)
        return SourceRows(
            report,
            db.sql("FROM raw_interactions ORDER BY user_id, item_id, timestamp")
            .to_arrow_table()
            .to_pylist(),
            db.sql("FROM raw_items ORDER BY item_id").to_arrow_table().to_pylist(),
            db.sql("SELECT item_id, relation, name FROM raw_triples ORDER BY ALL").fetchall(),
            set(db.sql("FROM raw_rejections").fetchall()),
        )


def read_files(directory, files, **options):
    """Read `files`, whose names begin with their roles. The interactions default to `EVENTS`."""
    write_files(directory, files)
    paths = {name.partition(".")[0]: directory / name for name in files}
    if "interactions" not in paths | options:
        paths["interactions"] = directory / "default.csv"
        paths["interactions"].write_text(EVENTS)
    return read_rows(TablesSource(format="tables", **paths, **options))
