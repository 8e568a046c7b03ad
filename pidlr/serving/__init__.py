"""The exported recommender."""
