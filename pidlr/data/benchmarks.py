"""Readers of the published benchmarks. Each gives every event the split that was published."""

import json
import re
import zipfile
from pathlib import Path

import pyarrow as pa

from pidlr.config import TableLayout
from pidlr.data.read_report import ReadReport
from pidlr.data.sql import Database, fetch_scalar
from pidlr.errors import UserError

AMAZON_FIELDS = "title|brand|categories|description|price|salesrank"
SDPO_PARTS = {"train": "-train.json", "validation": "-val.json", "test": "-test.json"}
SDPO_HISTORY_LENGTH = 10


def _read_lines(path: Path) -> pa.Table:
    try:
        return pa.table({"line": pa.array(path.read_text("utf-8").splitlines(), pa.string())})
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text: {error}") from None


def read_amazon(db: Database, files: dict[str, Path], layout: TableLayout) -> ReadReport:
    """Read Amazon 2014's `files` into `db`, split leave-one-out. `layout` is unused.

    `salesrank` dates from the crawl and leaks popularity, so it is not read.
    """
    db.register("sequence_lines", _read_lines(files["user_sequence"]))
    db.register("item_lines", _read_lines(files["item_plain_text"]))
    db.execute(rf"""
        CREATE TABLE raw_interactions AS
        SELECT user_id, item_id, NULL::DOUBLE AS timestamp, NULL::DOUBLE AS rating, event_index,
            CASE length - event_index WHEN 0 THEN 'test' WHEN 1 THEN 'validation' ELSE 'train' END
                AS split
        FROM (SELECT ids[1] AS user_id, len(ids) - 1 AS length, unnest(ids[2:]) AS item_id,
                  generate_subscripts(ids[2:], 1) AS event_index
              FROM (SELECT regexp_extract_all(line, '\S+') AS ids FROM sequence_lines));

        -- The publishers removed the & and # of HTML entities.
        CREATE MACRO restore_entities(text) AS regexp_replace(
            replace(replace(text, 'amp;', '&'), 'quot;', '"'), '([a-z])39;', '\1''', 'g');

        -- A description may contain "; brand: ", so a field that directly follows it ranks last.
        CREATE TABLE fields AS
        WITH segments AS (
            SELECT item_id, unnest(parts) AS segment, generate_subscripts(parts, 1) AS index
            FROM (SELECT split_part(line, ' ', 1) AS item_id, string_split(regexp_replace(
                      line, '(?:^\S+|;) ({AMAZON_FIELDS}):', chr(31) || '\1:', 'g'
                  ), chr(31))[2:] AS parts FROM item_lines)
        ), parsed AS (
            SELECT item_id, index, split_part(segment, ':', 1) AS key,
                restore_entities(trim(segment[len(key) + 2:])) AS value,
                lag(key, 1, '') OVER (PARTITION BY item_id ORDER BY index) AS previous_key
            FROM segments
        )
        SELECT item_id, key, if(value IN ('na', ''), NULL, value) AS value FROM parsed
        QUALIFY row_number() OVER (
            PARTITION BY item_id, key ORDER BY previous_key = 'description', index) = 1;

        CREATE TABLE catalogue AS
        SELECT item_id, title, brand, string_split(categories, ', ') AS categories, description
        FROM (SELECT DISTINCT item_id FROM raw_interactions) LEFT JOIN (
            PIVOT fields ON key IN ('title', 'brand', 'categories', 'description')
            USING first(value) GROUP BY item_id) USING (item_id);

        CREATE TABLE raw_items AS
        SELECT item_id, coalesce(title, 'untitled') AS title,
            concat_ws('. ', brand, categories[-1], description) AS text
        FROM catalogue;

        CREATE TABLE raw_triples AS
        SELECT *, entity AS name FROM (
            SELECT item_id, 'brand' AS relation, brand AS entity FROM catalogue
            UNION SELECT item_id, 'category', unnest(categories) FROM catalogue)
        WHERE entity IS NOT NULL;
    """)
    if unknown := fetch_scalar(
        db, "SELECT min(item_id) FROM raw_interactions ANTI JOIN fields USING (item_id)"
    ):
        raise UserError(
            f"{files['user_sequence']} has the item {unknown!r}, "
            f"which {files['item_plain_text']} lacks"
        )
    return ReadReport()


def _read_sdpo_cases(path: Path) -> pa.Table:
    """Return the cases of all parts of the archive at `path`, numbered in file order."""
    fields = {"historyList": pa.string(), "itemList": pa.list_(pa.string())}
    schema = pa.schema(fields | {"trueSelection": pa.string()})
    parts = []
    try:
        with zipfile.ZipFile(path) as archive:
            for split, suffix in SDPO_PARTS.items():
                members = [name for name in archive.namelist() if name.endswith(suffix)]
                if len(members) != 1:
                    raise UserError(f"{path} must contain one *{suffix}, and has {len(members)}")
                part = pa.Table.from_pylist(json.loads(archive.read(members[0])), schema)
                parts.append(part.append_column("split", pa.repeat(split, len(part))))
    except (zipfile.BadZipFile, ValueError, pa.ArrowException) as error:
        raise UserError(f"{path} is not a zip archive of S-DPO's JSON files: {error}") from None
    cases = pa.concat_tables(parts)
    return cases.append_column("case_id", pa.array(range(len(cases))))


def read_sdpo(db: Database, files: dict[str, Path], layout: TableLayout) -> ReadReport:
    """Read S-DPO's archive in `files` into `db`. `layout` is unused.

    Consecutive cases are sliding windows of one user. Training users' sequences are rebuilt from
    them. A validation or test case keeps only its own history, as `context`.
    """
    path = files["archive"]
    db.register("published_cases", _read_sdpo_cases(path))
    # "::" separates the names of a history, so the names with a colon are matched first.
    colon_names = db.execute("""
        SELECT DISTINCT name FROM (SELECT unnest(itemList) AS name FROM published_cases)
        WHERE contains(name, ':') ORDER BY len(name) DESC, name""").fetchall()
    name_pattern = "|".join([*(re.escape(name) for (name,) in colon_names), ".+?"])
    db.execute(
        f"""
        CREATE TABLE cases AS
        WITH parsed AS (
            SELECT case_id, split, itemList AS candidates, trueSelection AS target,
                regexp_extract_all(historyList, ?, 1) AS history,
                list_append(history, target) AS items
            FROM published_cases
        ), chained AS (
            SELECT *, history IS DISTINCT FROM lag(items[-{SDPO_HISTORY_LENGTH}:])
                OVER (PARTITION BY split ORDER BY case_id) AS is_first
            FROM parsed
        )
        SELECT *, sum(is_first::INT) OVER (ORDER BY case_id)::VARCHAR AS user_id FROM chained
        """,
        [f"({name_pattern})(?:::|$)"],
    )
    is_invalid = "NOT coalesce(len(history) > 0 AND list_contains(candidates, target), false)"
    if invalid_count := fetch_scalar(db, f"SELECT count(*) FROM cases WHERE {is_invalid}"):
        raise UserError(
            f"{path}: {invalid_count} cases have no historyList, or no trueSelection in itemList"
        )
    db.execute("""
        CREATE TABLE raw_interactions AS
        SELECT user_id, item_id, NULL::DOUBLE AS timestamp, NULL::DOUBLE AS rating,
            row_number() OVER (ORDER BY events.case_id, index) AS event_index,
            if(events.split = 'train', NULL, events.case_id) AS case_id,
            if(events.split = 'train' OR index = len(items), events.split, 'context') AS split
        FROM (SELECT *, unnest(items) AS item_id, generate_subscripts(items, 1) AS index
              FROM cases) AS events
        WHERE events.split != 'train' OR is_first OR index = len(items);

        CREATE TABLE raw_candidates AS SELECT case_id, candidates FROM cases WHERE split != 'train';
        CREATE TABLE raw_items AS
        SELECT DISTINCT item_id, item_id AS title
        FROM (SELECT unnest(history || candidates) AS item_id FROM cases);
        CREATE TABLE raw_triples (item_id VARCHAR, relation VARCHAR, entity VARCHAR, name VARCHAR);
    """)
    return ReadReport()
