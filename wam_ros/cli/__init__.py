"""The `wam` command: one small module a subcommand."""
