"""The `streamest` command: one small module per subcommand."""
