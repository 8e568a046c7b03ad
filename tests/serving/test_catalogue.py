import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

from pidlr.errors import UserError
from pidlr.serving.arguments import NewItem
from pidlr.serving.attributes import AttributeIndex
from pidlr.serving.catalogue import Catalogue

TITLES = {
    "0": "Alien (1979)",
    "1": "Aliens (1986)",
    "2": "Thing, The (1982)",
    "3": "Thing, The (2011)",
    "4": "1",
    "5": "Heat",
    "6": "Amélie (2001)",
    "7": "Dr. Strangelove: How I Learned to Stop Worrying (1964)",
    "8": "Alien: Resurrection (1997)",
    " 9": "Sapiens \u2013 A Brief History",
    "id:5": "Prefixed",
}


@pytest.fixture
def catalogue():
    titles = list(TITLES.values())
    labels = [*titles[:2], "The Thing (1982)", "The Thing (2011)", *titles[4:]]
    return Catalogue(pa.table({"item_id": list(TITLES), "title": titles, "label": labels}))


def test_every_id_resolves_to_its_item_even_if_it_is_a_title(catalogue):
    assert list(map(catalogue.find_item, TITLES)) == list(range(len(TITLES)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("alien", 0),
        ("The Thing (2011)", 3),
        ("thing, the (1982)", 2),
        ("id:1", 1),
        (" HEAT ", 5),
        ("\uff28eat", 5),
        (unicodedata.normalize("NFD", "Amélie"), 6),
        ("dr. strangelove", 7),
        ("Dr. Strangelove (1964)", 7),
        ("Alien: Resurrection", 8),
        ("Sapiens", 9),
    ],
)
def test_title_resolves_to_its_item(catalogue, name, expected):
    assert catalogue.find_item(name) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("The Thing", r"any of: Thing, The \(1982\) \(id:2\); Thing"),
        ("Allien", r"Closest matches: Alien \(1979\)"),
        ("Alien (1986)", "No item has the id or title"),
        ("Alien: Covenant", "No item has the id or title"),
        ("id:Heat", "No item has the id 'Heat'"),
    ],
)
def test_unknown_or_ambiguous_name_is_refused(catalogue, name, message):
    with pytest.raises(UserError, match=message):
        catalogue.find_item(name)


def test_extended_catalogue_leaves_the_original_unchanged(catalogue):
    extended = catalogue.with_items([NewItem(item_id="new", title="Heat")])
    assert extended.find_matches("heat") == [5, len(TITLES)]
    assert catalogue.find_matches("heat") == [5]


@pytest.mark.parametrize(
    ("price", "clip", "expected"),
    [
        ("0", True, [0]),
        ("9.9", True, [0]),
        ("10", False, [1]),
        ("500", True, [1]),
        ("500", False, []),
    ],
)
def test_number_maps_to_its_bin(price, clip, expected):
    triples = pa.table(
        {"relation": ["unit price"] * 2, "attribute": ["1 to 9.5", "10 to 20"], "tuple": [0, 1]}
    )
    index = AttributeIndex(triples, csr_array(np.eye(3, 2)))
    assert index.find_tuples(index.normalize_values("unitPrice", [price], clip)) == expected


def test_title_with_the_same_article_is_preferred():
    titles = ["Heat (1995)", "The Heat (2013)", "The Thing (1982)"]
    catalogue = Catalogue(pa.table({"item_id": list("abc"), "title": titles, "label": titles}))
    names = ["heat", "The Heat", "Thing", "Heat (2013)"]
    assert list(map(catalogue.find_matches, names)) == [[0], [1], [2], []]
