"""The ways into a least-squares model. Each returns the estimates after every row."""

import polars as pl

import streamest as package
from tests.pipeline.jobs import streamest, write_job


def regressor(table, time=None):
    kind = package.NonlinearRegressor if "formula" in table else package.RLSRegressor
    return kind(**table, time=time)


def by_sample(frame, table, folder, time=None):
    model, rows = regressor(table, time), []
    for sample in frame.iter_rows(named=True):
        y = sample.pop(table["target"])
        model.learn_one({key: value for key, value in sample.items() if value is not None}, y)
        suffix = "" if "formula" in table else "_coef"
        row = {f"{table['target']}_r2": model.r2}
        for _, term, coef, stderr, *_ in model.summary().coefficients.rows():
            name = term if term == "intercept" else term + suffix
            row |= {name: coef, f"{name}_std": stderr}
        rows.append(row)
    return pl.DataFrame(rows)


def by_frame(frame, table, folder, time=None):
    return regressor(table, time).filter(frame)


def by_command(frame, table, folder, time=None, key=None):
    frame.write_csv(folder / "in.csv")
    model = {"kalman": None, "nonlinear" if "formula" in table else "rls": table}
    streamest("run", write_job(folder, time=time, key=key, **model), "--restart")
    written = pl.read_csv(folder / "out.csv", infer_schema=False)
    return written.with_columns(pl.exclude("status", "id").cast(pl.Float64).fill_null(float("nan")))


def by_key(frame, table, folder, time=None):
    """As one of two interleaved keys, the other with different targets."""
    other = frame.with_columns(pl.col(table["target"]).reverse(), id=pl.lit("other"))
    both = [each.with_row_index() for each in (frame.with_columns(id=pl.lit("ours")), other)]
    mixed = pl.concat(both).sort("index", "id").drop("index")
    return by_command(mixed, table, folder, time, key="id").filter(id="ours")


WAYS = [by_sample, by_frame, by_command, by_key]
