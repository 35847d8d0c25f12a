"""The `foldwise` command. `commands.py` declares the subcommands, and the other modules do their work on files."""
