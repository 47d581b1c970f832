"""Carries a linear model's states over to another's, by the names of terms and targets."""

import math
from dataclasses import dataclass

import numpy as np

from streamest.kernels.least_squares import changes, opening
from streamest.kernels.rows import HEADER
from streamest.kernels.runtime.plans import entry
from streamest.models.least_squares.layout import Shape, sources
from streamest.models.least_squares.linear import LinearModel
from streamest.models.least_squares.planning import constraint_factor, fit_plan, reading_of
from streamest.models.state import DamagedState

# A ridge penalty cannot be taken out more exactly than this.
_RIDGE_LEFT = 1e-9


def carry(old: LinearModel, states: np.ndarray, new: LinearModel) -> np.ndarray:
    """The [keys, width] states that `new` goes on from. New terms and targets start unknown."""
    new.check_same_rows(old)
    if old.offset is not new.offset or old.settings.whiten != new.settings.whiten:
        raise DamagedState("a change of offset or whiten alters what its rows meant")
    if old.constraints and (old.constraints, old.labels) != (new.constraints, new.labels):
        raise DamagedState("a fit with constraints must keep them, and its features")
    places = {label: place for place, label in enumerate(old.labels)}
    return _carry(old, states, new, [places.get(label, -1) for label in new.labels])


def resize(old: LinearModel, states: np.ndarray, new: LinearModel) -> np.ndarray:
    """The same for a sparse model that gains terms at its end, or loses unused ones."""
    return _carry(old, states, new, None)


def _carry(
    old: LinearModel, states: np.ndarray, new: LinearModel, terms: list[int] | None
) -> np.ndarray:
    carried = np.zeros((len(states), new.width))
    carried[:, :HEADER] = states[:, :HEADER]
    apart = np.full(len(states), old.always_apart)
    if "apart" in old.schema:
        apart |= states[:, old.schema.at("apart")] != 0
    shared = ~apart & (old.readings == new.readings and not new.always_apart)
    if shared.any():
        change = _Change(old, old.shape, new, new.shape, terms)
        carried[shared, : new.shape.schema.width] = change.apply(states[shared])
    if shared.all() or (len(new.readings) > 1 and "apart" not in new.schema):
        return carried
    change = _Change(old, old.single_shape, new, new.single_shape, terms)
    for target, name in enumerate(new.readings):
        if name in old.readings:
            single = _single(old, states[~shared], apart[~shared], old.readings.index(name))
            carried[~shared, new.single_fit(target)] = change.apply(single)[:, HEADER:]
    if "apart" in new.schema:
        carried[~shared, new.schema.at("apart")] = 1.0
    return carried


def _gather(states: np.ndarray, places: np.ndarray) -> np.ndarray:
    gathered = states.take(places, axis=1)
    gathered[:, places < 0] = 0.0
    return gathered


def _single(model: LinearModel, states: np.ndarray, apart: np.ndarray, target: int) -> np.ndarray:
    """One target's states, as if the model had no other."""
    single = _gather(states, sources(model.shape, model.single_shape, range(model.terms), [target]))
    if apart.any():
        single[apart, HEADER:] = states[apart, model.single_fit(target)]
    return single


@dataclass
class _Change:
    """From one fit to another with the same targets."""

    old: LinearModel
    before: Shape
    new: LinearModel
    after: Shape
    by_name: list[int] | None  # the old number of each term, or -1; None to go by position

    def __post_init__(self) -> None:
        old, new = self.old, self.new
        by_position = [term if term < old.terms else -1 for term in range(new.terms)]
        self.terms = by_position if self.by_name is None else self.by_name
        firsts = {terms[0]: index for index, terms in enumerate(old.polynomials)}
        # Where one polynomial starts as another does, it keeps its origin.
        self.origins = {
            i: j
            for i, ours in enumerate(new.polynomials)
            if (j := firsts.get(self.terms[ours[0]])) is not None
            and [self.terms[term] for term in ours] == old.polynomials[j][: len(ours)]
        }
        in_order = self.terms[: old.terms] == list(range(old.terms))
        self.keeps_factor = in_order and len(self.origins) == len(old.polynomials)
        self.keeps_factor &= old.constraints.keys() == new.constraints.keys()
        self.keeps_factor |= self.by_name is None

    def apply(self, states: np.ndarray) -> np.ndarray:
        old, new, before, after = self.old, self.new, self.before, self.after
        carried = _gather(states, sources(before, after, self.terms, range(after.targets)))
        added = [term for term, place in enumerate(self.terms) if place < 0]
        for prefix in ("", "rival_") if after.gated else ("",):
            self._add_terms(states, carried, added, prefix)
        # An absent sparse feature was zero. Any other was unknown, and the intercept stood for it.
        unobserved = bool(added) and not new.settings.sparse
        exact = self.keeps_factor and old.settings.l2 == new.settings.l2 and not unobserved
        exact &= after.sandwich <= before.sandwich and after.kept in (0, before.kept)
        if not exact:
            self._refit(states, carried, forget_intercept=unobserved)
        if after.gated:
            self._carry_opening(states, carried, exact and before.gated)
        return carried

    def _add_terms(
        self, states: np.ndarray, carried: np.ndarray, added: list[int], prefix: str
    ) -> None:
        """Give them the ridge penalty that they would have by now."""
        schema, l2 = self.after.schema, self.old.settings.l2
        faded = carried[:, [schema.at(prefix + "faded")]]
        penalised = np.array(
            [term for term in added if term >= self.new.settings.fit_intercept], int
        )
        ridges = {"pivots": faded, "energy": faded, "second_pivots": faded**2}
        for name, share in (ridges | {"second_energy": faded**2}).items():
            if prefix + name in schema:
                carried[:, schema.at(prefix + name) + penalised] = l2 * share
        gained = len(penalised) if self.by_name else self.after.terms - self.before.terms
        carried[:, schema[prefix + "noise_mass"]] += gained * faded * (l2 > 0)
        if self.after != self.before:
            carried[:, schema[prefix + "tracked"]] = 0.0
        carried[:, schema[prefix + "held"]] *= self.after.guarded
        name = prefix + "origins"
        if name in schema:
            carried[:, schema[name]] = 0.0
            for ours, theirs in self.origins.items() if name in self.before.schema else ():
                carried[:, schema.at(name) + ours] = states[:, self.before.schema.at(name) + theirs]

    def _refit(self, states: np.ndarray, carried: np.ndarray, forget_intercept: bool) -> None:
        """Factor the old rows for the new terms and penalty, and make the result a prior."""
        new, after, schema = self.new, self.after, self.after.schema
        fit = fit_plan(new, after, reading_of(new), inspected=False)
        plan = changes.CarryPlan(fit=fit)
        add_rows, make_prior = (
            entry(changes.add_rows, plan),
            entry(changes.restart_from_prior, plan),
        )
        factor = slice(schema.at("energy") - after.terms, schema.at("target_sums"))
        old_l2, l2 = self.old.settings.l2, new.settings.l2
        ridge_rows = np.eye(after.terms, after.size)[new.settings.fit_intercept :]
        for old_state, state in zip(states, carried, strict=True):
            plan.set(state=state)
            residuals = 0
            if not self.keeps_factor:
                rss, ridges = state[schema["rss"]].copy(), state[schema["pivots"]].copy()
                state[factor], state[schema["rss"]] = constraint_factor(new, fit), rss
                rows, weights = self._old_rows(old_state)
                added = [term for term, place in enumerate(self.terms) if place < 0]
                rows = np.vstack([rows, np.eye(after.terms, after.size)[added]])
                rows = np.ascontiguousarray(rows)
                plan.set(rows=rows, weights=np.concatenate([weights, ridges[added]]))
                residuals = add_rows(len(rows))
            if l2 != old_l2:
                change = (max(l2, _RIDGE_LEFT * old_l2) - old_l2) * state[schema.at("faded")]
                plan.set(rows=ridge_rows.copy(), weights=np.full(len(ridge_rows), change))
                more = add_rows(len(ridge_rows))
                residuals += more if not old_l2 else 0 if l2 else -len(ridge_rows)
            state[schema["residuals"]] = np.maximum(state[schema["residuals"]] + residuals, 0)
            make_prior(forget_intercept and new.settings.fit_intercept and 0 not in new.constraints)

    def _old_rows(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the old U in the new columns, and their weights."""
        before, schema = self.before, self.before.schema
        upper = np.eye(before.terms, before.size + 1)  # the last column is for new terms
        upper[np.triu_indices(before.terms, 1, before.size)] = state[schema["upper"]]
        for index, terms in enumerate(self.old.polynomials):
            if index not in self.origins.values():  # (u + origin)ᵏ, by the binomial theorem
                origin, powers = state[schema.at("origins") + index], range(len(terms) + 1)
                shift = [
                    [math.comb(k, j) * origin ** max(k - j, 0) for k in powers] for j in powers
                ]
                upper[:, [0, *terms]] = upper[:, [0, *terms]] @ np.array(shift)
        return upper[:, [*self.terms, *range(before.terms, before.size)]], state[schema["pivots"]]

    def _carry_opening(self, states: np.ndarray, carried: np.ndarray, exact: bool) -> None:
        """The kept rows and the rival fit stay only if they mean what they did."""
        before, after, schema = self.before, self.after, self.after.schema
        length, closed = carried[:, schema.at("opening_length")], after.opening_rows + 1
        if not exact:
            carried[:, schema["contest_rows"]] = carried[:, schema["contest"]] = 0.0
            length[:] = np.where(carried[:, schema.at("count")], closed, 0)
        elif before != after:
            length[length > before.opening_rows] = closed
            columns = [*self.terms, *range(before.terms, before.size), *range(-opening.EXTRAS, 0)]
            for old_state, state in zip(states, carried, strict=True):
                ring = old_state[before.schema["opening_rows"]].reshape(before.opening_rows, -1)
                ring = np.roll(ring, -int(state[schema.at("opening_kept")]), axis=0)[:, columns]
                ring[:, : after.terms][:, np.less(self.terms, 0)] = 0.0
                state[schema["opening_rows"]][: ring.size] = ring.ravel()
                state[schema["opening_kept"]] = len(ring)
