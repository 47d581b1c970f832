"""Tables of PostgreSQL or SQLite as an output."""
