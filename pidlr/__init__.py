"""Preference hints from a knowledge graph, for recommending with a language model."""

# It imports torch, which the command's help and the Snakefile must not wait for.
lazy from pidlr.serving.recommender import Recommender

__all__ = ["Recommender"]
