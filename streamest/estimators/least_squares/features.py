"""A linear regressor whose features may be left for the samples to name."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from streamest.estimators.core.batches import Rows
from streamest.estimators.core.frames import to_polars
from streamest.estimators.least_squares import notices
from streamest.estimators.least_squares.fitter import UNNAMED, Fitter, Sample
from streamest.estimators.least_squares.regressor import LeastSquares
from streamest.models.least_squares.linear import RLSSettings
from streamest.models.least_squares.rls import RLSModel
from streamest.settings import read_settings

# A key that first comes after so many samples is not taken for one of the first.
_FIRST_SAMPLES = 1000
_IGNORED = "ignored"


class OpenFeatures(LeastSquares):
    """Without `features`, they are the first sample's keys, and keys that come and stay.

    A forecaster's lags are such keys. They are learned by a second, wider fit, which takes over
    once it has learned as many samples as it missed.
    """

    features: Sequence[Any] | None
    fit_intercept: bool
    sparse: bool
    _wider: Fitter | None = None

    def _listed(self) -> list[Any]:
        if self.features is None:
            return []
        return [self.features] if isinstance(self.features, str) else list(self.features)

    def _settings(self, features: Sequence[Any], targets: list[str], *omit: str) -> RLSSettings:
        chosen = {"features": list(map(str, features)), "target": targets}
        return read_settings(RLSSettings, self._table(*omit) | chosen)

    def _named_inputs(self) -> list[Any] | None:
        if self.features is None or all(isinstance(key, int) for key in self._listed()):
            return None
        model = RLSModel(self._settings(self._listed(), [UNNAMED]), self.time, None)
        return list(dict.fromkeys([*filter(None, [self.time]), *model.columns[:-1]]))

    def _build(self, names: list[str], targets: list[str]) -> RLSModel:
        features, time = self._listed(), self._time
        if self.features is None:
            spoken_for = RLSModel(self._settings([], targets, "constraints"), time, names).columns
            features = [name for name in names if name not in spoken_for and name != time]
        return RLSModel(self._settings(features, targets), time, names)

    def _adapt(self, fit: Fitter, keys: Sequence[Any]) -> Fitter:
        return fit if self.features is None else super()._adapt(fit, keys)

    def _learn_slowly(self, x: Sample, y: Any, w: float) -> int:
        status = super()._learn_slowly(x, y, w)
        if self.sparse:
            return status
        wider = self._wider_for(list(x.keys()), lambda key: isinstance(x[key], numbers.Real))
        if wider is not None:
            wider.learn_any(x, y, w)
            self._take_over_if_due()
        return status

    def _meet_columns(
        self, frame: Any, keys: list[Any], read: Callable[[Fitter], Rows] | None
    ) -> None:
        def is_plain(key: Any) -> bool:
            return to_polars(frame, [str(key)]).dtypes[0].is_numeric()

        wider = self._wider_for(keys, is_plain if read else lambda key: False)
        if wider is not None and read is not None:
            wider.learn(read(wider))

    def learn_many(self, X: Any, y: Any = None, w: Any = None) -> None:
        super().learn_many(X, y, w)
        self._take_over_if_due()

    def _wider_for(self, keys: list[Any], is_plain: Callable[[Any], bool]) -> Fitter | None:
        """The wider fit that is to learn a sample with these keys too, if any."""
        fit, wider = self._fit, self._wider
        if fit is None or self.features is not None or self.sparse or _IGNORED in self._warned_of:
            return None
        new = [key for key in keys if key not in fit.used]
        if wider is not None and not set(keys).issuperset(wider.keys):
            new = [key for key in wider.keys if key not in fit.used]
        elif not new:
            return None
        elif all(map(is_plain, new)) and set(keys).issuperset(fit.keys):
            if wider is not None and wider.used.issuperset(new):
                return wider
            if fit.count <= _FIRST_SAMPLES:
                self._wider = self._new_fit(keys, fit.target_keys)
                return self._wider
        self._wider = None
        self._warn(_IGNORED, notices.ignored(new[0]))
        return None

    def _take_over_if_due(self) -> None:
        fit, wider = self._fit, self._wider
        if fit is None or wider is None:
            return
        fit.sample_size = -1  # so that every sample gets a closer look
        if 2 * wider.count >= fit.count and wider.count > wider.model.terms:
            self.n_skipped += fit.count - wider.count
            self._fit, self._wider = wider, None

    @property
    def _may_ignore_keys(self) -> bool:
        return self.features is not None or _IGNORED in self._warned_of
