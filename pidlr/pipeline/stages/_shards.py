"""The stages whose work is split into `compute.shards` jobs."""

from pidlr.pipeline.spec import StageSpec


class ShardSpec(StageSpec):
    """The part with index `shard` of `shards`."""

    shard: int
    shards: int
