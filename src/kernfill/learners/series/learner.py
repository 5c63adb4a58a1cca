"""The entry of series, panels and places in the registry of learners."""

from kernfill.arrays import Bools
from kernfill.data.table import Table
from kernfill.learners.base import Fit, Learner
from kernfill.learners.series import plan
from kernfill.learners.series.fit import fit_rows
from kernfill.learners.series.stations import Unstacking, fit_stations
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources


class Series(Learner[Table]):
    name, takes, chosen_by = "series and places", Table, ("auto", "least-squares")
    relates_rows = True

    def refusal(self, data: Table, settings: Settings, resources: Resources) -> str | None:
        return plan.refusal(plan.with_track_as_series(data), settings)

    def memory(self, data: Table, settings: Settings, resources: Resources) -> int:
        return plan.memory(data, settings, resources)

    def fit(self, data: Table, held_out: Bools, settings: Settings, resources: Resources) -> Fit:
        data = plan.with_track_as_series(data)
        if (unstacking := Unstacking.of(data)) is not None:
            return fit_stations(unstacking, settings, resources)
        return fit_rows(data, settings, resources)
