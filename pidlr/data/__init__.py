"""From raw files to interactions, items, triples and instances."""
