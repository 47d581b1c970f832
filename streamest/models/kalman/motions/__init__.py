"""How the state moves: a named motion, matrices, or formulas."""
