"""Cells to values: numbers, times, dates, zones and column names."""
