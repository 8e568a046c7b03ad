"""The published results that a run's own are comparable with."""

from pidlr.config import BenchmarkSource, Config, PublishedResult, Sample


def select_published_results(config: Config) -> dict[str, list[PublishedResult]]:
    """Return the published results of each data set that `config` scores under their protocol."""
    protocol = config.protocol
    is_published_protocol = (
        protocol.split == "given"
        and not (protocol.cases or protocol.new_items)
        and config.evaluation.split == "test"
        and config.evaluation.negatives == "uniform"
    )
    return {
        dataset: source.published
        for dataset in config.datasets
        if is_published_protocol
        and isinstance(source := config.sources[dataset], BenchmarkSource)
        and source.published
        and source.sample == Sample()
        and not source.k_core
    }
