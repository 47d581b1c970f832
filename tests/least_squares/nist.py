"""Reads the files of NIST's Statistical Reference Datasets."""

import re
from types import SimpleNamespace

import numpy as np
import polars as pl


def read(path):
    text = path.read_text()
    header, data = text.rsplit("Data:", 1)
    names, *lines = data.strip().splitlines()
    rows = re.findall(r"^\s+(?:B\d+|b\d+ =)\s+([-+\d.E ]+)$", header, re.MULTILINE)
    *starts, coef, stderr = np.array([row.split() for row in rows], float).T
    r2 = re.search(r"R-Squared\s+(\S+)", header)
    return SimpleNamespace(
        header=header,
        frame=pl.DataFrame(np.loadtxt(lines), names.split(), orient="row"),
        starts=starts,
        coef=coef,
        stderr=stderr,
        sigma=float(re.search(r"Residual\s+Standard Deviation:?\s+(\S+)", header)[1]),
        r2=r2 and float(r2[1]),
    )
