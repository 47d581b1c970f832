"""Formats that are not read, so that a message can name them."""

import re

_FROM_A_FILE = "which is read from a file, but not from a pipe or from inside another archive"
_NOT_READ = "which streamest does not read. Save it as CSV"

# A pattern for the first bytes, and the name of the format.
_READ_FROM_FILES = {
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]1AY&SY": "compressed",
    rb"PAR1\x15": "Parquet",
    rb"PK\x03\x04": "a workbook",
    rb"\s*<.{0,2000}<gpx[\s>]": "GPX",
    rb"\s*(\[\s*\{|\{ *\r?\n\s*\")": "one JSON document",
}
_OTHERS = {
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook (.xls)",
    rb"SQLite format": "an SQLite database",
    rb"\x89HDF|CDF[\x01\x02\x05]": "HDF5 or NetCDF",
    rb"MATLAB \d\.\d MAT": "a MATLAB file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"ARROW1\0|FEA1": "an Arrow or Feather file",
    rb"Obj\x01": "an Avro file",
    rb"TDSm[\0-\x1f]": "a TDMS file",
    rb"MDF {5}\d": "an MDF file",
    rb"[\x0c\x0e].{7}\.FIT": "a FIT file",
    rb"ULog\x01": "a ULog file",
    rb"\xa3\x95\x80": "a DataFlash log",
    rb"#ROSBAG|\x89MCAP": "a ROS bag",
    rb"\xb5\x62[\0-\x28]": "a UBX log",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": "an archive (7z, RAR or tar)",
    rb"%PDF-": "a PDF",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"A[A-Z0-9]{3}.{0,200}\nHFDTE": "an IGC flight log",
    rb"\s*<.{0,2000}<kml[\s>]|\s*<kml": "KML",
    rb"\s*<.{0,2000}TrainingCenterDatabase": "TCX",
    rb"(?i)\s*<(!doctype html|html)": "a web page",
    rb"\s*<\?xml": "XML",
}


def describe(start: bytes) -> str | None:
    """What a stream that starts so is, and what to do about it. None if it may be lines of rows."""
    start = start.removeprefix(b"\xef\xbb\xbf")
    for formats, advice in (_READ_FROM_FILES, _FROM_A_FILE), (_OTHERS, _NOT_READ):
        for pattern, name in formats.items():
            if re.match(pattern, start, re.DOTALL):
                return f"{name}, {advice}"
    return None
