"""Read knowledge graphs into `raw_triples`."""

import itertools

import pyarrow as pa
lazy import pyoxigraph

from pidlr.config import TableLayout
from pidlr.data import limits
from pidlr.data.catalogue import require_shared_ids
from pidlr.data.cells import remove_control_characters
from pidlr.data.columns import TRIPLE_ALIASES, ColumnRoles
from pidlr.data.events import normalize_ids
from pidlr.data.input_files import InputFile, open_binary
from pidlr.data.loading import ROW_INDEX, load_table
from pidlr.data.read_report import ReadReport
from pidlr.data.sql import Database, fetch_scalar
from pidlr.errors import UserError

RDF_SUFFIXES = (".nt", ".ttl")
RDF_BATCH_SIZE = 100_000
LABEL_RELATIONS = ("label", "prefLabel", "name", "type.object.name")
# Freebase and Wikidata ids, numbers and blank nodes tell a reader nothing.
OPAQUE_ID_PATTERN = r"[mg][./][0-9a-z_]+|/[mg]/[0-9a-z_]+|\pL?_?\d+|(entity|ent|node)_?\d+|_:.*"


def read_triples(db: Database, file: InputFile, layout: TableLayout, report: ReadReport) -> None:
    """Add to `raw_triples` the RDF graph or the table of triples in `file`."""
    if any(suffix.lower() in RDF_SUFFIXES for suffix in file.path.suffixes[-2:]):
        _read_rdf(db, file, report)
        return
    overrides = {str(role): name for role, name in layout.triple_columns.items()}
    roles = ColumnRoles(list(TRIPLE_ALIASES), (), TRIPLE_ALIASES, overrides, "triple_columns")
    load_table(db, "triple_rows", file, roles)
    db.execute(f"""
        CREATE TABLE graph AS
        SELECT {ROW_INDEX}, item_id, replace(get_local_name(relation), '_', ' ') AS relation,
            if(is_uri(attribute), format_entity_name(get_local_name(attribute)),
               decode_entities(nullify_value(attribute))) AS attribute
        FROM triple_rows
    """)
    report.dropped["triples with an empty cell"] += fetch_scalar(
        db, "DELETE FROM graph WHERE item_id IS NULL OR relation IS NULL OR attribute IS NULL"
    )
    if not fetch_scalar(db, "SELECT count(*) FROM graph"):
        raise UserError(f"{file} has no complete triple")
    normalize_ids(db, "graph", file, "item_id")
    require_shared_ids(db, "graph", file)
    report.dropped["triples whose head is not an item"] += fetch_scalar(
        db,
        """DELETE FROM graph WHERE item_id NOT IN (
               SELECT item_id FROM raw_items UNION SELECT item_id FROM raw_interactions)""",
    )
    db.execute("INSERT INTO raw_triples SELECT item_id, relation, attribute, attribute FROM graph")


def insert_linked_graph(
    db: Database, links_file: InputFile, graph_file: InputFile, report: ReadReport
) -> None:
    """Add to `raw_triples` the edges of `graph` that touch an item, from the item's side.

    `db` has `graph(head_id, relation_id, tail_id)` and `links(item_id, entity_id)`, and may have
    `entity_names(entity, name)`. An entity without a name is named by its id, if that is readable.
    """
    require_shared_ids(db, "links", links_file)
    is_linked = """head_id IN (SELECT entity_id FROM links WHERE entity_id IS NOT NULL)
                   OR tail_id IN (SELECT entity_id FROM links WHERE entity_id IS NOT NULL)"""
    linked_count, edge_count = fetch_scalar(
        db, f"SELECT [count(*) FILTER ({is_linked}), count(*)] FROM graph"
    )
    if not linked_count:
        link_id = fetch_scalar(db, "SELECT min(entity_id) FROM links")
        graph_id = fetch_scalar(db, "SELECT min(head_id) FROM graph")
        raise UserError(
            f"No entity id of {links_file} (such as {link_id!r}) occurs in {graph_file} "
            f"(such as {graph_id!r})"
        )
    report.dropped["triples that touch no item"] += edge_count - linked_count
    # Freebase names a relation domain.type.property. An incoming edge is named by the type.
    db.execute(
        """CREATE TABLE IF NOT EXISTS entity_names (entity VARCHAR, name VARCHAR);
        INSERT INTO raw_triples
        WITH edges AS (
            SELECT head_id, tail_id, string_split(get_local_name(relation_id), '.') AS path
            FROM graph WHERE head_id IS NOT NULL AND tail_id IS NOT NULL AND relation_id IS NOT NULL
        ), outgoing AS (
            SELECT item_id, path[-1] AS relation, tail_id AS entity
            FROM edges JOIN links ON entity_id = head_id
        ), incoming AS (
            SELECT item_id, coalesce(path[-2], path[-1]) AS relation, head_id AS entity
            FROM edges JOIN links ON entity_id = tail_id
            WHERE head_id NOT IN (SELECT entity_id FROM links WHERE entity_id IS NOT NULL)
        ), titled AS (
            SELECT entity_id AS entity, min(title) AS title
            FROM links JOIN raw_items USING (item_id) GROUP BY ALL
        )
        SELECT item_id, replace(relation, '_', ' '), entity, coalesce(
            title, name,
            if(regexp_full_match(get_local_name(entity), ?), NULL,
               format_entity_name(get_local_name(entity))))
        FROM (FROM outgoing UNION FROM incoming ANTI JOIN outgoing USING (item_id, entity))
        LEFT JOIN titled USING (entity) LEFT JOIN entity_names USING (entity)""",
        [OPAQUE_ID_PATTERN],
    )


def _load_rdf(db: Database, file: InputFile) -> None:
    """Create `graph` from `file`. An IRI has no brackets, and a literal has its `literal` text."""
    columns = ["head_id", "relation_id", "tail_id", "literal"]
    db.execute(f"CREATE TABLE graph ({', '.join(f'{column} VARCHAR' for column in columns)})")
    row_type = pa.struct(dict.fromkeys(columns, pa.string()))
    with open_binary(file) as (stream, _):
        # N-Triples is a subset of Turtle.
        rows = (
            (
                str(quad.subject).strip("<>"),
                quad.predicate.value,
                str(quad.object).strip("<>"),
                quad.object.value if isinstance(quad.object, pyoxigraph.Literal) else None,
            )
            for quad in pyoxigraph.parse(stream, pyoxigraph.RdfFormat.TURTLE, lenient=True)
        )
        try:
            for batch in itertools.batched(rows, RDF_BATCH_SIZE, strict=False):
                db.from_arrow(pa.Table.from_struct_array(pa.array(batch, row_type))).insert_into(
                    "graph"
                )
                limits.require_row_limit(
                    fetch_scalar(db, "SELECT count(*) FROM graph"), f"{file} has"
                )
        except SyntaxError as error:
            cause = remove_control_characters(str(error))
            raise UserError(f"{file} is not valid N-Triples or Turtle: {cause}") from None


def _read_rdf(db: Database, file: InputFile, report: ReadReport) -> None:
    """Read RDF, in which an item's IRI is its id, or its id after a prefix that all items share."""
    _load_rdf(db, file)
    db.execute(f"""
        CREATE TABLE entity_names AS
        SELECT tail_id AS entity, min(literal) AS name FROM graph WHERE literal IS NOT NULL
        GROUP BY ALL
        UNION ALL
        SELECT head_id, first(literal ORDER BY NOT ends_with(tail_id, '@en'), literal) FROM graph
        WHERE literal IS NOT NULL AND get_local_name(relation_id) IN {LABEL_RELATIONS} GROUP BY ALL;
        DELETE FROM graph
        WHERE literal IS NOT NULL AND get_local_name(relation_id) IN {LABEL_RELATIONS};

        CREATE TABLE prefixed_links AS
        SELECT item_id, entity_id, entity_id[:-len(item_id) - 1] AS prefix, is_head
        FROM (SELECT entity_id, bool_or(is_head) AS is_head,
                  unnest([entity_id, regexp_extract(entity_id, '[/#:]([^/#:]+)$', 1)]) AS item_id
              FROM (SELECT head_id AS entity_id, true AS is_head FROM graph
                    UNION SELECT tail_id, false FROM graph WHERE literal IS NULL)
              WHERE NOT starts_with(entity_id, '_:') GROUP BY entity_id)
        SEMI JOIN (SELECT item_id FROM raw_items UNION SELECT item_id FROM raw_interactions)
            USING (item_id);
    """)
    prefix = fetch_scalar(
        db,
        """SELECT prefix FROM prefixed_links GROUP BY prefix
           ORDER BY count(*) FILTER (is_head) DESC, count(*) DESC, prefix""",
    )
    if prefix is None:
        graph_id = fetch_scalar(db, "SELECT min(head_id) FROM graph")
        item_id = fetch_scalar(db, "SELECT min(item_id) FROM raw_interactions")
        raise UserError(
            f"No IRI in {file} (such as {graph_id!r}) ends in an item id (such as {item_id!r})"
        )
    db.execute("CREATE TABLE links AS FROM prefixed_links WHERE prefix = ?", [prefix])
    report.notes.append(f"{file.path.name}: an item's IRI is {prefix!r} and its id")
    insert_linked_graph(db, file, file, report)
