"""Helpers for NumPy arrays, Arrow list columns and sparse matrices."""
