"""Schemas, keys and validated files for everything that a run stores."""
