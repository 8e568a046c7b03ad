"""The peers' half of serving.py, which runs in their virtual environments.

It prints the users that each item-item model serves in a second of one core, through its library's
batch interface. Users are independent, so one process for each core is the best use of more cores.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

NEIGHBOUR_COUNTS = (20, 200)  # implicit's default, and what pidlr keeps
# A model's name, and a function from user indices to the number of items that it recommended.
Models = Iterator[tuple[str, Callable[[np.ndarray], int]]]


def fit_rectools(events: pd.DataFrame, include_ease: bool) -> Models:
    """Yield RecTools' models of `events`, with EASE if `include_ease` is true."""
    from implicit.nearest_neighbours import CosineRecommender
    from rectools.dataset import Dataset
    from rectools.models import EASEModel, ImplicitItemKNNWrapperModel

    dataset = Dataset.construct(events.assign(weight=1, datetime=0))
    models = {
        f"knn, {count} neighbours": ImplicitItemKNNWrapperModel(CosineRecommender(K=count))
        for count in NEIGHBOUR_COUNTS
    }
    if include_ease:
        models["ease"] = EASEModel(recommend_n_threads=1)
    for name, model in models.items():
        recommend = partial(model.fit(dataset).recommend, dataset=dataset, k=10, filter_viewed=True)
        yield name, lambda users, recommend=recommend: len(recommend(users))


def fit_lenskit(events: pd.DataFrame, include_ease: bool) -> Models:
    """Yield LensKit's models of `events`, with EASE if `include_ease` is true."""
    from lenskit import batch, topn_pipeline
    from lenskit.data import from_interactions_df
    from lenskit.knn import EASEScorer, ItemKNNScorer

    dataset = from_interactions_df(events)
    scorers = {
        f"knn, {count} neighbours": ItemKNNScorer(save_nbrs=count, feedback="implicit")
        for count in NEIGHBOUR_COUNTS
    }
    if include_ease:
        scorers["ease"] = EASEScorer()
    for name, scorer in scorers.items():
        pipeline = topn_pipeline(scorer, n=10)
        pipeline.train(dataset)
        recommend = partial(batch.recommend, pipeline, n=10, n_jobs=1)
        yield name, lambda users, recommend=recommend: sum(map(len, recommend(users).lists()))


def fit_implicit(events: pd.DataFrame, include_ease: bool) -> Models:
    """Yield implicit's models of `events`. It has no EASE, whatever `include_ease` is."""
    from implicit.nearest_neighbours import CosineRecommender
    from scipy.sparse import csr_matrix

    matrix = csr_matrix((np.ones(len(events)), (events["user_id"], events["item_id"])))
    for count in NEIGHBOUR_COUNTS:
        model = CosineRecommender(K=count)
        model.fit(matrix, show_progress=False)
        yield (
            f"knn, {count} neighbours",
            lambda users, model=model: model.recommend(users, matrix[users], N=10)[0].size,
        )


def main() -> None:
    """Fit the models of the peer on the command line, and print their throughput as JSON."""
    peers = {"rectools": fit_rectools, "lenskit": fit_lenskit, "implicit": fit_implicit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("export_directory")
    parser.add_argument("user_count", type=int)
    parser.add_argument("--ease", action="store_true")
    options = parser.parse_args()
    path = f"{options.export_directory}/interactions.parquet"
    events = pd.read_parquet(path, columns=["user", "item"]).add_suffix("_id")
    users = np.arange(options.user_count)
    results = {}
    for name, recommend in peers[options.peer](events, options.ease):
        recommend(users[:10])
        start = time.process_time()
        item_count = recommend(users)
        results[f"{options.peer} {name}"] = len(users) / (time.process_time() - start)
        assert item_count > 9 * len(users), item_count
    print(json.dumps(results))


if __name__ == "__main__":
    main()
