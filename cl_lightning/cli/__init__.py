"""The subcommands: parsing and printing only."""
