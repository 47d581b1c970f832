"""Peers that fit the first half of a series. Each gives one-step forecasts and 95% intervals."""

import warnings

import numpy as np
import statsmodels.api as sm

DAY, YEAR, Z = 86_400, 365.25 * 86_400, 1.959964


def last_value(log):
    values = log["value"].to_numpy()
    return _gaussian(values, np.r_[values[0], values[:-1]])


def auto_arima(log):
    from statsforecast.models import AutoARIMA

    return _by_statsforecast(AutoARIMA(), log)


def auto_ets(log):
    from statsforecast.models import AutoETS

    return _by_statsforecast(AutoETS(), log)


def components(log):
    """A level, AR(2), and four harmonics of a day or a year."""
    forecast = _components(log).get_prediction()
    return forecast.predicted_mean, *forecast.conf_int().T


def components_ahead(log, origins, steps):
    """The forecast of the row `steps` on, from the rows before each origin."""
    found = _components(log)
    ahead = found.model["design"] @ np.linalg.matrix_power(found.model["transition"], steps - 1)
    return (ahead @ found.predicted_state[:, origins])[0]


PEERS = last_value, auto_arima, auto_ets, components


def _gaussian(values, predicted):
    reach = Z * np.sqrt(np.mean((values - predicted)[1 : len(values) // 2] ** 2))
    return predicted, predicted - reach, predicted + reach


def _by_statsforecast(model, log):
    values = log["value"].to_numpy().astype(float)
    with warnings.catch_warnings(action="ignore"):
        model.fit(values[: len(values) // 2])
        return _gaussian(values, model.forward(values, h=1, fitted=True)["fitted"])


def _components(log):
    values, times, seasons = log["value"].to_numpy().astype(float), log["timestamp"], None
    if times.dtype.is_temporal():
        step = times.diff().median().total_seconds()
        seasons = [{"period": (DAY if step < DAY / 8 else YEAR) / step, "harmonics": 4}]

    def model(values):
        return sm.tsa.UnobservedComponents(
            values, "llevel", autoregressive=2, freq_seasonal=seasons
        )

    with warnings.catch_warnings(action="ignore"):
        return model(values).filter(model(values[: len(values) // 2]).fit(disp=False).params)
