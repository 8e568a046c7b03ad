"""One module for each subcommand of `pidlr`."""
