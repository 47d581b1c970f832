"""Bounds on input, far above real use, that keep a broken file from exhausting the machine."""

MAX_LINE_BYTES = 4 * 2**20
MAX_COLUMNS = 10_000
MAX_JSON_DEPTH = 100
MAX_LINES_PER_ROW = 100  # a quoted cell may hold line breaks
MAX_LINES_ABOVE_HEADER = 1_000
MAX_DOCUMENT_BYTES = 128 * 2**20  # GPX or a JSON array, which is held in memory
MAX_WORKBOOK_BYTES = 2**30  # unpacked
MAX_WORKBOOK_TEXT_BYTES = 64 * 2**20  # the parts other than sheets, which are held in memory
