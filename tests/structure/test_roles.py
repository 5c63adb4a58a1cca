import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.data.role_guessing import RoleChoices, find_roles
from kernfill.io import read_sheet
from tests.samples import survey
from tests.structure.samples import countries, hourly


def found(frame, **chosen):
    roles = find_roles(read_sheet(frame), RoleChoices(**chosen))
    return roles.time and roles.time.names, roles.groups, roles.place


def structure(frame, **chosen):
    sheet = read_sheet(frame)
    return find_roles(sheet, RoleChoices(**chosen)).read(sheet)


def pupils(schools=15, size=8):
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(schools), size)
    return pd.DataFrame(
        {
            "sch": school + 1,
            "funding": rng.integers(4, size=schools)[school],
            "age": rng.integers(8, 30, len(school)),
            "score": rng.normal(size=len(school)),
        }
    )


def test_a_time_is_found_in_a_column_an_index_or_its_parts():
    frame = hourly(60)
    parts = {name: getattr(frame.when.dt, name) for name in ("year", "month", "day", "hour")}
    forms = [frame, frame.set_index("when"), frame.assign(**parts).drop(columns="when")]
    forms.append(frame.assign(when=frame.when.dt.normalize(), hour=parts["hour"]))
    for form in forms:
        np.testing.assert_allclose(structure(form).time, 19807 + np.arange(60) / 24)
    assert found(frame, time=False) == (None, (), ())


def test_a_clock_change_keeps_its_true_spacing():
    when = pd.date_range("2024-10-26", periods=60, freq="h", tz="Europe/Berlin")
    for column in (when, [moment.isoformat() for moment in when]):
        np.testing.assert_allclose(np.diff(structure(hourly(60).assign(when=column)).time), 1 / 24)


def test_independent_rows_get_no_structure():
    table = survey(200)[0]
    table["band"] = (table.height // 10).astype(int)
    table["years"] = np.rint(table.height).astype(int)
    assert found(table.assign(year=2020 + table.index % 3)) == (None, (), ())


def test_a_panel_and_its_numbered_visits_are_found_in_any_order():
    panel = countries().pivot(index=["country", "year"], columns="variable", values="value")
    assert found(panel) == found(panel.reset_index().sample(frac=1, random_state=0))
    assert found(panel) == (("year",), ("country",), ())
    visits = pupils(size=4).assign(visit=["week 0", "week 2", "week 10", "week 12"] * 15)
    assert structure(visits).time[:4].tolist() == [0, 2, 10, 12]


def test_an_id_is_known_by_what_is_constant_within_it_and_is_no_quantity():
    assert found(pupils()) == (None, ("sch",), ())
    assert found(pupils().drop(columns="funding")) == (None, (), ())
    model = kf.fit(pupils().rename(columns={"sch": "school_id"}), effort="quick", learner="mmr")
    assert "school_id" not in set(model.scores.column)


def test_nested_groups_are_numbered_apart_and_new_ones_come_last():
    frame = pupils(3, 4).assign(room=["a", "a", "b", "b"] * 3)
    roles = find_roles(read_sheet(frame), RoleChoices(group=("sch", "room")))
    later = pd.DataFrame({"sch": [3, 0, 1, None], "room": ["a", "a", "b", "a"]})
    assert roles.read(read_sheet(later)).groups.tolist() == [[2, 4], [3, 6], [0, 1], [-1, -1]]


def test_coordinates_are_found_by_name_with_the_latitude_first():
    frame = pd.DataFrame({"Lng": [100.0, 120, 140], "Lat": [10.0, 20, 30], "depth": [1, None, 3]})
    for chosen in ({}, {"place": ("Lng", "Lat")}):
        own = structure(frame, **chosen)
        assert own.spherical and own.place[0].tolist() == [10, 100]
    assert not structure(frame.rename(columns={"Lng": "x", "Lat": "y"})).spherical


def test_a_bad_time_or_latitude_names_its_row_and_the_remedy():
    frame = hourly(40).astype({"when": str}).assign(lat=50.0, lon=np.arange(40.0))
    frame.loc[6, "when"], frame.loc[11, "lat"] = "2024-13-45 99:00", 95
    with pytest.raises(kf.InputError, match=r"row 7: '2024-13-45 99:00'.*--na"):
        kf.Relation(frame, time="when")
    with pytest.raises(kf.InputError, match=r"row 12: the latitude 95 .*mend it"):
        kf.Relation(frame, place=["lat", "lon"])
    notes = " ".join(map(str, find_roles(read_sheet(frame), RoleChoices()).guesses))
    assert "row 7" in notes and "row 12" in notes


def test_a_declared_time_that_the_learner_cannot_use_is_not_dropped_silently():
    with pytest.warns(kf.KernfillWarning, match="not related by when"):
        kf.fit(hourly(30), time="when", learner="mmr", effort="quick")
