"""The baseline models of Table 2, their common interface and their training loop."""
