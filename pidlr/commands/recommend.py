"""`pidlr recommend`: print the exported recommender's top items."""

import atexit
import gc
import json
import sys
import warnings
from argparse import Namespace
from dataclasses import asdict

lazy import pyarrow as pa

from pidlr.errors import UnknownNameWarning, UserError
from pidlr.runtime.imports import hide_package
from pidlr.runtime.progress import silence_libraries
lazy from pidlr.serving.catalogue import UnknownItemError, replace_unprintable
lazy from pidlr.serving.recommender import Recommender
lazy from pidlr.serving.requests import Recommendations


def _load_recommender(options: Namespace) -> Recommender:
    """Load `options.model`, without the garbage collections and the pandas import that slow it."""
    gc.disable()
    try:
        with hide_package("pandas"):
            pa.array([0])  # Arrow looks for pandas on its first conversion
        return Recommender.load(options.model, options.backbone, text_encoder=options.text_encoder)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or extension modules report leaks at exit


def _request_items(recommender: Recommender, options: Namespace) -> Recommendations:
    where: dict[str, list[str]] = {}
    for relation, value in options.where:
        where.setdefault(relation, []).append(value)
    filters = {"top": options.top, "exclude": options.exclude, "where": where}
    names = ("history", "user", "candidates", "query", "diversity")
    arguments = {name: getattr(options, name) for name in names}
    if options.similar_to is None:
        return recommender.recommend(**arguments, **filters, rerank=not options.no_rerank)
    if conflicts := [name for name, value in arguments.items() if value]:
        raise UserError(f"--similar-to cannot be combined with --{conflicts[0]}.")
    return recommender.find_similar_items(options.similar_to, **filters)


def _find_titles(recommender: Recommender, names: list[str]) -> list[str]:
    """Return the titles of the known items among `names`, and print the others' closest matches."""
    titles = []
    for name in names:
        try:
            titles.append(recommender.title(name))
        except UnknownItemError as error:
            print(error, file=sys.stderr)
    return titles


def main(options: Namespace) -> None:
    """Load `options.model` and print its recommendations for `options`, as text or JSON."""
    silence_libraries()
    warnings.simplefilter("ignore", UnknownNameWarning)  # they are printed below
    recommender = _load_recommender(options)
    items = _request_items(recommender, options)
    if items.unknown:
        print(f"Warning: {items.unknown}", file=sys.stderr)
    titles = _find_titles(recommender, options.history)
    if options.json:
        print(json.dumps(list(map(asdict, items)), indent=1, ensure_ascii=False))
        return
    if titles:
        print(replace_unprintable("After " + "; ".join(titles)))
    for rank, item in enumerate(items, 1):
        line = f"{rank:2}. {item.title}  [id {item.item_id}, score {item.score:.2f}]"
        print(replace_unprintable(line))
        for reason in item.reasons:
            print(replace_unprintable(f"      {reason.value:+.2f} {reason.text}"))
    if not items:
        print("No item is left to rank.")
