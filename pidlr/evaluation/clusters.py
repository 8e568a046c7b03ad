"""Intervals and tests over users, where one user has several instances."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def add_user_column(table: pa.Table, user_ids: pa.ChunkedArray | None) -> pa.Table:
    """Add the column `user_id` to the instances of `table`, if any user has several of them.

    `user_ids` is that column of the data set's interactions, whose rows are the instance ids.
    """
    if user_ids is None:
        return table
    column = user_ids.take(table["instance"])
    has_clusters = pc.count_distinct(column).as_py() < len(table)
    return table.append_column("user_id", column) if has_clusters else table


def aggregate_by_user(values: np.ndarray, table: pa.Table) -> np.ndarray:
    """Return independent observations of the mean of `values`, one for each user of `table`.

    Their mean is that of `values`, and their standard error is the cluster-robust one. If `table`
    has no column `user_id`, they are `values`.
    """
    if "user_id" not in table.column_names:
        return values
    users = table["user_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    residual_sums = np.bincount(users, values - values.mean())
    return values.mean() + residual_sums * len(residual_sums) / len(values)
