"""Puts stored states into a bank, also those of a job that has been edited since."""

from streamest.errors import UserError
from streamest.estimators.core.bank import Snapshot, StateBank
from streamest.pipeline.job.job import PreparedJob
from streamest.pipeline.state.exports import Export


def restore(bank: StateBank, snapshot: Snapshot, identity: dict[str, str]) -> list[str]:
    """Returns sentences on what was carried and dropped, if another model made the states."""
    model, layout = bank.model, snapshot.stored.layout
    carries = identity.get("model") != model.fingerprint
    if carries and not layout and snapshot.stored.states.shape[1] != model.schema.format_1.width:
        raise UserError(
            "Release 0.1.0 stored these states without their names, so they cannot be carried to "
            "this model. First run the job as it was, with --keep-state, and then edit it."
        )
    bank.restore(snapshot, carry=carries)
    if not (carries and layout):
        return []
    before = layout.labels.get("states", model.states)
    now = model.schema.layout.labels.get("states", model.states)
    groups = {
        "Carried": [name for name in now if name in before],
        "New, and unknown at first": [name for name in now if name not in before],
        "Dropped": [name for name in before if name not in now],
    }
    return [f"{what}: {', '.join(names)}." for what, names in groups.items() if names]


def load_export(bank: StateBank, export: Export, prepared: PreparedJob) -> list[str]:
    identity, snapshots = export.identity, export.snapshots
    for name in "key", "time":
        if (name in identity) != (name in prepared.identity()):
            raise UserError(
                f"Only one of this job and the one that made the states has a {name!r}."
            )
    notes = [note for snapshot in snapshots for note in restore(bank, snapshot, identity)]
    return list(dict.fromkeys(notes))
