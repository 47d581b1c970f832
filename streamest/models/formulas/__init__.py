"""Users' formulas: parsed, differentiated and turned into instructions."""
