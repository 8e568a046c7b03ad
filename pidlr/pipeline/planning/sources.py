"""What the results assume about a data set, from the kind of its source."""

from pidlr.config import Config


def is_own_data(config: Config, dataset: str) -> bool:
    """Return whether `dataset` of `config` is the user's own, and not a public download."""
    return getattr(config.sources[dataset], "download", None) is None


def has_public_data(config: Config) -> bool:
    """Return whether any data set of `config` is a public download."""
    return not all(is_own_data(config, dataset) for dataset in config.datasets)
