"""The formats that messages come in."""
