"""The `fedct` command: argument parsing and printing. Commands import their work late, to start fast."""
