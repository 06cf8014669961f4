"""The `priorly` command: a file for each subcommand, which parses, calls a verb and hands the result to `reports`."""
