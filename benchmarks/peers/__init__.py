"""What a user would write without streamest."""
