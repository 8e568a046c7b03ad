"""One reader for each source format. Every reader creates these tables in the database:

raw_interactions(user_id, item_id, timestamp, rating), with the optional columns of interactions.py
raw_items(item_id, title), and optionally `text`
raw_triples(item_id, relation, entity, name), where `name` is NULL for an unnamed entity

A reader may add to raw_rejections(user_id, item_id). It returns a report for the user.
"""

import re
from collections.abc import Callable

from pidlr.config import TableLayout
from pidlr.data.benchmarks import read_amazon, read_sdpo
from pidlr.data.catalogue import fill_missing_titles, read_catalogue, require_shared_ids
from pidlr.data.cells import define_cell_macros
from pidlr.data.columns import ColumnRoles, convert_to_alias
from pidlr.data.events import ITEM_LIST_COLUMN, read_events
from pidlr.data.graphs import insert_linked_graph, read_triples
from pidlr.data.input_files import InputFile
from pidlr.data.loading import load_lines, load_table
from pidlr.data.read_report import ReadReport
from pidlr.data.sources import Files, get_main_paths, group_input_files
from pidlr.data.sql import Database, fetch_scalar
from pidlr.errors import UserError

# KGGLM names a relation verb_preposition_type. Only the type is kept, and these are reworded.
KGGLM_RELATION_NAMES = {
    "prodcompany": "production company",
    "writter": "writer",
    "wikipage": "related to",
}
KGGLM_COLUMNS = {
    "products": ["pid", "name"],
    "product": ["new_id", "rating_id"],
    "user": ["new_id", "rating_id"],
    "i2kg_map": ["eid", "pid"],
    "kg_final": ["entity_head", "relation", "entity_tail"],
    "e_map": ["eid", "name"],
    "r_map": ["id", "name"],
}
SPLIT_BY_ROLE = {"valid": "validation", "validation": "validation", "test": "test"}


def read_source(db: Database, files: Files, source_format: str, layout: TableLayout) -> ReadReport:
    """Read `files` into `db` with the reader of `source_format`, and check the result."""
    interactions_path, items_path = get_main_paths(files, source_format)
    define_cell_macros(db)
    db.execute("CREATE TABLE raw_rejections (user_id VARCHAR, item_id VARCHAR)")
    report = READERS[source_format](db, files, layout)
    for table, path in (("raw_interactions", interactions_path), ("raw_items", items_path)):
        if not fetch_scalar(db, f"SELECT count(*) FROM {table}"):
            raise UserError(f"{path} has no rows")
    require_shared_ids(db, "raw_items", items_path)
    fill_missing_titles(db, report)
    return report


def _list_event_files(
    inputs: dict[str, InputFile], main_role: str
) -> list[tuple[InputFile, str | None]]:
    """Return the interaction files of `inputs` in order, with their splits if there are any."""
    # Sorting by length puts "interactions 2" before "interactions 10".
    roles = sorted(
        (role for role in inputs if role.split()[0] == main_role),
        key=lambda role: (len(role), role),
    )
    held_out = [(inputs[role], split) for role, split in SPLIT_BY_ROLE.items() if role in inputs]
    return [(inputs[role], "train" if held_out else None) for role in roles] + list(held_out)


def read_tables(db: Database, files: Files, layout: TableLayout) -> ReadReport:
    """Read the user's tables in `files` into `db`, as `layout` describes them."""
    inputs = group_input_files(files, layout)
    report = ReadReport()
    id_header = read_events(db, _list_event_files(inputs, "interactions"), layout, report)
    read_catalogue(db, inputs.get("items"), id_header, layout, report)
    if "triples" in inputs:
        read_triples(db, inputs["triples"], layout, report)
    return report


def read_recbole(db: Database, files: Files, layout: TableLayout) -> ReadReport:
    """Read RecBole's atomic `files` into `db`, as `layout` describes them."""
    inputs = group_input_files(files, layout)
    report = ReadReport()
    id_header = read_events(db, _list_event_files(inputs, "inter"), layout, report)
    read_catalogue(db, inputs.get("item"), id_header, layout, report)
    # MovieLens-100K gives two films the years "V" and "unkonwn".
    db.execute(r"""DELETE FROM raw_triples WHERE relation LIKE '% year'
                   AND NOT regexp_full_match(name, '\d{4}( to \d{4})?')""")
    if "kg" in inputs:
        aliases = {"item_id": [["itemid"], [convert_to_alias(id_header)]]}
        load_table(db, "links", inputs["link"], ColumnRoles(["item_id", "entity_id"], (), aliases))
        load_table(db, "graph", inputs["kg"], ColumnRoles(["head_id", "relation_id", "tail_id"]))
        insert_linked_graph(db, inputs["link"], inputs["kg"], report)
    return report


def read_kgat(db: Database, files: Files, layout: TableLayout) -> ReadReport:
    """Read KGAT's `files` into `db`. The format is fixed, so `layout` is unused."""
    layout = TableLayout(columns={"item_id": ITEM_LIST_COLUMN, "timestamp": None})
    inputs = group_input_files(files, layout)
    report = ReadReport()
    read_events(db, _list_event_files(inputs, "train"), layout, report)
    read_catalogue(db, None, "", layout, report)
    # An original id may contain spaces. Each list has the header "org_id remap_id".
    for role in ("item_list", "entity_list", "relation_list"):
        load_lines(db, f"{role}_lines", inputs[role])
        pattern = r"^(\S+)\s+(\d+)(?:\s|$)" if role == "item_list" else r"^(.*\S)\s+(\d+)$"
        db.execute(
            f"""CREATE TABLE {role} AS
                SELECT unnest(regexp_extract(line, $1, ['original_id', 'id']))
                FROM {role}_lines WHERE regexp_matches(line, $1)""",
            [pattern],
        )
    columns = {"head": "1", "relation": "2", "tail": "3"}
    load_table(db, "edge_rows", inputs["kg_final"], ColumnRoles(list(columns), overrides=columns))
    db.execute("""
        DELETE FROM raw_items;
        INSERT INTO raw_items (item_id, title)
        SELECT id, min(original_id) FROM item_list GROUP BY id;
        -- An item is the entity with the same number.
        CREATE TABLE links AS
        SELECT item_id, coalesce(original_id, item_id) AS entity_id
        FROM raw_items LEFT JOIN entity_list ON id = item_id;
        CREATE TABLE graph AS
        SELECT coalesce(heads.original_id, head) AS head_id,
            coalesce(relation_list.original_id, relation) AS relation_id,
            coalesce(tails.original_id, tail) AS tail_id
        FROM edge_rows LEFT JOIN relation_list ON relation_list.id = relation
        LEFT JOIN entity_list AS heads ON heads.id = head
        LEFT JOIN entity_list AS tails ON tails.id = tail;
    """)
    report.notes[-1] = "item_list.txt: each item's title is its original id"
    insert_linked_graph(db, inputs["item_list"], inputs["kg_final"], report)
    return report


def read_kgglm(db: Database, files: Files, layout: TableLayout) -> ReadReport:
    """Read KGGLM's preprocessed `files` into `db`. The format is fixed, so `layout` is unused."""
    layout = TableLayout(columns={"user_id": "1", "item_id": "2", "timestamp": "4"}, separator="\t")
    inputs = group_input_files(files, layout)
    report = ReadReport()
    for role, columns in KGGLM_COLUMNS.items():
        load_table(db, f"kgglm_{role}", inputs[role], ColumnRoles(columns))
    read_events(db, _list_event_files(inputs, "train"), layout, report)
    for column, role in (("user_id", "user"), ("item_id", "product")):
        unmapped = f"FROM raw_interactions ANTI JOIN kgglm_{role} ON {column} = new_id"
        if unknown := fetch_scalar(db, f"SELECT {column} {unmapped} LIMIT 1"):
            raise UserError(f"The interactions have the id {unknown}, which {files[role]} lacks")
    db.execute("""
        CREATE OR REPLACE TABLE raw_interactions AS
        SELECT raw_interactions.* REPLACE (
            users.rating_id AS user_id, products.rating_id AS item_id)
        FROM raw_interactions
        JOIN kgglm_user AS users ON user_id = users.new_id
        JOIN kgglm_product AS products ON item_id = products.new_id;
        CREATE TABLE raw_items AS SELECT pid AS item_id, name AS title FROM kgglm_products;
        CREATE VIEW links AS SELECT pid AS item_id, eid FROM kgglm_i2kg_map;
        CREATE TABLE relations (id VARCHAR, relation_name VARCHAR);
    """)
    require_shared_ids(db, "links", files["i2kg_map"])
    relations = db.execute("SELECT id, name FROM kgglm_r_map").fetchall()
    db.executemany(
        "INSERT INTO relations VALUES (?, ?)",
        [(relation_id, _format_kgglm_relation(name)) for relation_id, name in relations],
    )
    db.execute(r"""
        CREATE TABLE raw_triples AS
        WITH entities AS (
            SELECT eid, CASE WHEN NOT regexp_full_match(name, '[mg]\.0[0-9a-z_]+') THEN
                regexp_replace(format_entity_name(name), '^Category:|\\"?|"$', '', 'g') END AS name
            FROM kgglm_e_map
        )
        SELECT item_id, relation_name AS relation, entity_tail AS entity, entities.name
        FROM kgglm_kg_final
        JOIN links ON links.eid = entity_head
        JOIN relations ON relations.id = relation
        LEFT JOIN entities ON entities.eid = entity_tail
    """)
    if not fetch_scalar(db, "SELECT count(*) FROM raw_triples"):
        raise UserError(f"No triple of {files['kg_final']} has a head of {files['i2kg_map']}")
    return report


def _format_kgglm_relation(name: str) -> str:
    entity_type = re.sub(r"^[a-z]+_(by|to|in)_", "", name)
    return KGGLM_RELATION_NAMES.get(entity_type, entity_type.replace("_", " "))


READERS: dict[str, Callable[[Database, Files, TableLayout], ReadReport]] = {
    "tables": read_tables,
    "recbole": read_recbole,
    "kgat": read_kgat,
    "kgglm": read_kgglm,
    "amazon": read_amazon,
    "sdpo": read_sdpo,
}
