"""One record, written as loggers and spreadsheets write it, must give the transitions that took place."""

import numpy as np
import pandas as pd
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.logs import read_log

ROWS = 400
TEMP = (20 + np.random.default_rng(0).normal(0, 0.3, ROWS).cumsum()).round(2)
HEAT = np.repeat(np.random.default_rng(1).integers(0, 2, ROWS // 5), 5).astype(float)
LOG = pd.DataFrame({"temp": TEMP, "heat": HEAT})
COUNT = np.arange(ROWS)


def system(clock="euler(1)", move="d(temp) = (heat - temp)*dt + dW"):
    return compile_model(ofusym.parse(f"state temp\naction heat\nclock {clock}\n{move}"))


ROOM = system()


def stamps(start="2025-03-17 20:00", step="5min", **options):
    return pd.date_range(start, periods=ROWS, freq=step, **options)


def assert_true(log, step=5.0, lost=()):
    truth = np.array([TEMP[:-1], HEAT[:-1], TEMP[1:], np.full(ROWS - 1, step)])
    np.testing.assert_allclose(log.records.table, np.delete(truth, list(lost), axis=1), rtol=1e-7)


def on_change(values):
    return pd.Series(values).where(pd.Series(values).diff() != 0)


WHEN = stamps()
AUTUMN = stamps("2025-10-25 20:00", tz="Europe/Paris")
EPOCH = 1742241600 + 300 * COUNT
LONG = LOG.assign(time=WHEN, outside=8).melt("time", var_name="entity", value_name="value")
TABLES = {
    "midnight": LOG.assign(time=WHEN.strftime("%H:%M")),
    "midnight, newest first": LOG.assign(time=WHEN.time)[::-1],
    "a 12-hour clock": LOG.assign(Time=WHEN.strftime("%I:%M:%S %p")),
    "date and time apart": LOG.assign(Date=WHEN.strftime("%m/%d/%y"), Time=WHEN.strftime("%H:%M:%S")),
    "apart, in German": LOG.assign(Datum=WHEN.strftime("%d.%m.%Y"), Uhrzeit=WHEN.time),
    "apart, with a compact date": LOG.assign(date=WHEN.strftime("%Y%m%d").astype(int), time=WHEN.time),
    "apart, a date once a day": LOG.assign(date=pd.Series(WHEN.date).drop_duplicates(), time=WHEN.time),
    "the clock change": LOG.assign(time=AUTUMN.tz_localize(None)),
    "the clock change, apart": LOG.assign(date=AUTUMN.date, time=AUTUMN.time),
    "the clock change in Sydney": LOG.assign(
        time=stamps("2025-04-05", tz="Australia/Sydney").tz_localize(None)
    ),
    "zone names": LOG.assign(time=AUTUMN.strftime("%d/%m/%Y %H:%M:%S %Z")),
    "JavaScript": LOG.assign(when=AUTUMN.strftime("%a %b %d %Y %H:%M:%S GMT%z (Central European Time)")),
    "seconds since 1970": LOG.assign(time=EPOCH),
    "milliseconds since 1970": LOG.assign(ts=EPOCH * 1000),
    "nanoseconds since 1970": LOG.assign(timestamp=EPOCH * 10**9),
    "a compact number": LOG.assign(DateTime=WHEN.strftime("%Y%m%d%H%M%S").astype(int)),
    "a spreadsheet's days": LOG.assign(**{"time (day)": (45733 + COUNT / 288).round(5)}),
    "an Arduino": LOG.assign(millis=300_000 * COUNT + 12),
    "a unit after the name": LOG.assign(elapsed_s=300 * COUNT),
    "a unit in brackets": LOG.assign(**{"t [h]": COUNT / 12}),
    "units in the cells": LOG.assign(t=[f"{300 * i} s" for i in COUNT], temp=LOG.temp.map("{} °C".format)),
    "a temperature named T": LOG.assign(T=COUNT, created_at=WHEN.strftime("%Y-%m-%d %H:%M:%S UTC")),
    "written twice": LOG.assign(time=WHEN).iloc[np.repeat(COUNT, 2)],
    "on change": LOG.assign(time=WHEN, heat=on_change(HEAT)),
    "on change, newest first": LOG.assign(time=WHEN, heat=on_change(HEAT))[::-1],
    "on change, in rows of its own": pd.concat(
        [LOG.assign(time=WHEN, heat=None), pd.DataFrame({"time": WHEN, "heat": on_change(HEAT)}).dropna()]
    ).sort_values("time", kind="stable"),
    "one reading a row": LONG,
    "readings in turn": LONG.sort_values("time", kind="stable"),
    "readings across midnight": LONG.assign(time=LONG.time.dt.time),
    "readings polled one after another": pd.concat(
        [LOG[["temp"]].assign(time=AUTUMN), LOG[["heat"]].assign(time=AUTUMN + pd.Timedelta("2s"))]
    )
    .sort_values("time")
    .assign(time=lambda log: log.time.dt.tz_localize(None)),
}


@pytest.mark.parametrize("name", TABLES)
def test_in_memory_and_in_a_file(name, tmp_path):
    TABLES[name].to_csv(tmp_path / "log.csv", index=False)
    assert_true(read_log(ROOM, TABLES[name], time_unit="min"))
    assert_true(read_log(ROOM, tmp_path / "log.csv", time_unit="min"))


@pytest.mark.parametrize("index", [WHEN, WHEN.rename("Zeitpunkt"), WHEN.to_period().rename("ts")])
def test_a_date_index(index, tmp_path):
    assert_true(read_log(ROOM, LOG.set_axis(index), time_unit="min"))
    for label in (None, False):
        LOG.set_axis(index).to_csv(tmp_path / "log.csv", index_label=label)
        assert_true(read_log(ROOM, tmp_path / "log.csv", time_unit="min"))


@pytest.mark.parametrize("names", [COUNT + 1, [f"obs{i}" for i in COUNT]])
def test_row_names(names, tmp_path):
    table = LOG.assign(time=5 * COUNT)[["time", "temp", "heat"]].set_axis(names)
    table.to_csv(tmp_path / "log.txt", sep=" ", index_label=False, quoting=2)
    assert_true(read_log(ROOM, tmp_path / "log.txt"))


def test_a_reading_without_a_row_is_lost():
    log = read_log(ROOM, LONG.drop([9, ROWS + 50]), time_unit="min")
    assert_true(log, lost=[8, 9, 50])


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("Time,temp,heat\nms,degC,W", "{ms},{temp},{heat}"),
        ("Date\t2025/03/17\n\nt (ms)\ttemp\theat\tComment", "{ms}\t{temp}\t{heat}"),
        ("#group,false,true\n_time,_value,_field", "{at},{temp},temp\n{at},{heat},heat"),
        (
            '"TOA5","CR1000"\n"TIMESTAMP","RECORD","temp","heat"\n"TS","RN","C",""',
            '"{at}",{ms},{temp},{heat}',
        ),
    ],
    ids=["a row of units", "LabVIEW", "InfluxDB", "Campbell"],
)
def test_lines_around_the_header(head, row, tmp_path):
    rows = [row.format(ms=300_000 * i, at=WHEN[i], temp=TEMP[i], heat=HEAT[i]) for i in COUNT]
    (tmp_path / "log.csv").write_text("\n".join([head, *rows]))
    assert_true(read_log(ROOM, tmp_path / "log.csv", time_unit="min"))


def test_home_assistant(tmp_path):
    switch = on_change(HEAT).dropna().map({0: "off", 1: "on"})
    switched = WHEN[switch.index] + pd.Timedelta("40ms")
    rows = [("sensor.room", "unavailable" if i == 7 else TEMP[i], WHEN[i]) for i in COUNT]
    rows += [("switch.boiler", *row) for row in zip(switch, switched, strict=True)]
    # A change in the middle of a step, undone at its end.
    rows += [
        ("switch.boiler", 1 - HEAT[21], WHEN[21] + pd.Timedelta("2min")),
        ("switch.boiler", HEAT[22], WHEN[22]),
    ]
    table = pd.DataFrame(rows, columns=["entity_id", "state", "last_changed"])
    table = table.sort_values(["entity_id", "last_changed"])
    table.to_csv(tmp_path / "log.csv", index=False, date_format="%Y-%m-%dT%H:%M:%S.%fZ")
    names = {"temp": "sensor.room", "heat": "switch.boiler"}
    assert_true(read_log(ROOM, tmp_path / "log.csv", column=names, time_unit="min"), lost=[6, 7, 21])


@pytest.mark.parametrize("attribute", ["column_names", "columns"], ids=["Arrow", "Polars"])
def test_tables_that_are_no_mappings(attribute):
    class Table:
        shape, columns = (ROWS, 3), (TEMP, HEAT, WHEN)

        def __getitem__(self, name):
            return LOG.assign(at=WHEN)[name].to_numpy()

    setattr(Table, attribute, ["temp", "heat", "at"])
    assert_true(read_log(ROOM, Table(), time_unit="min"))


@pytest.mark.parametrize("step", [0.1, 0.4, 0.95, 1.05, 1.25, 2.5, 7.3])
def test_rounded_stamps_give_one_exact_step(step):
    log = LOG.assign(time=stamps("2025-03-17 20:00:00.3", pd.Timedelta(seconds=step)).floor("s"))
    assert_true(read_log(system(f"euler({step})"), log, time_unit="s"), step)
    broken = read_log(ROOM, log.drop(range(200, 230)), time_unit="s")
    assert np.ptp(broken.records.durations) == 0 and broken.dropped == 1
    assert broken.records.durations[0] == pytest.approx(step, abs=0.002)


def test_a_steady_reading_under_rounded_stamps_is_no_copy():
    log = read_log(ROOM, {"time": np.floor(COUNT * 0.95), "temp": COUNT // 199, "heat": 0 * COUNT})
    assert log.records.durations == pytest.approx(np.full(ROWS - 1, 0.95), abs=1e-3)


def test_rounded_stamps_with_a_rate_that_changes():
    steps = np.repeat([1.25, 3.5], ROWS // 2)
    log = read_log(ROOM, LOG.assign(time=np.floor(np.append(0, steps[:-1].cumsum()))))
    assert np.mean(abs(log.records.durations - steps[:-1]) < 0.005) > 0.99


@pytest.mark.parametrize("share", [0.02, 0.1, 0.25])
def test_lost_rows_are_not_taken_for_rounding(share):
    for seed in range(10):
        rows = COUNT[np.random.default_rng(seed).random(ROWS) > share]
        log = read_log(ROOM, LOG.assign(time=COUNT).iloc[rows])
        assert np.array_equal(log.records.durations, np.diff(rows)[log.rows])
        assert log.dropped >= 0.95 * np.count_nonzero(np.diff(rows) > 1)


def test_unsteady_stamps_are_kept():
    times = (COUNT + np.random.default_rng(0).uniform(0, 0.02, ROWS)).round(2)
    assert np.array_equal(read_log(ROOM, LOG.assign(time=times)).records.durations, np.diff(times))


def test_two_plants_are_not_taken_for_rounding():
    both = pd.concat([LOG.assign(time=COUNT), LOG.assign(time=COUNT, temp=TEMP + 2)])
    with pytest.raises(ofusym.ModelError, match=r"(?s)repeats.*column 'run'"):
        read_log(ROOM, both.sort_values("time", kind="stable"))


@pytest.mark.parametrize("other", [0.2, 5])
def test_a_rate_that_changes(other):
    waits = np.where((COUNT > 100) & (COUNT < 200), other, 1.0)[:-1]
    waits[[150, 300]] = 20
    log = LOG.assign(time=np.append(0, waits.cumsum()))
    np.testing.assert_allclose(read_log(ROOM, log).records.durations, waits[waits != 20])
    stepped = read_log(system(move="next(temp) = 0.5*temp + heat + dW"), log)
    assert np.array_equal(stepped.rows, np.flatnonzero(waits == 1))


def test_the_clock_changes_in_an_hourly_log():
    local = [
        stamps(day, "h", tz="America/New_York").tz_localize(None) for day in ("2025-11-01", "2025-03-08")
    ]
    assert_true(read_log(ROOM, LOG.assign(time=local[0]), time_unit="h"), 1)
    assert_true(read_log(ROOM, LOG.assign(time=local[1]), time_unit="h"), 1, lost=[25])


@pytest.mark.parametrize(
    "times",
    [
        WHEN.where(COUNT < 30, WHEN - pd.Timedelta("1h")),  # on no night of a clock change
        WHEN.strftime("%I:%M"),
        AUTUMN.tz_localize(None).sort_values(),
    ],
)
def test_disorder_is_refused_with_no_advice_to_sort(times):
    with pytest.raises(ofusym.ModelError, match=r"row \d+: the time in column") as refusal:
        read_log(ROOM, LOG.assign(time=times), time_unit="min")
    assert "sort" not in str(refusal.value)


@pytest.mark.parametrize("heat", [HEAT, TEMP.round(1) + COUNT])
def test_lost_actions_are_not_filled_in(heat):
    is_lost = (np.random.default_rng(0).random(ROWS) < 0.15) | (COUNT < ROWS / 2)
    log = read_log(ROOM, LOG.assign(heat=np.where(is_lost, np.nan, heat)))
    assert np.array_equal(log.rows, COUNT[:-1][~is_lost[:-1]])


def test_an_action_holds_past_neither_a_run_nor_a_damaged_cell():
    heat = [1, None, None, "#REF!", None, 0, None, None, None, None, 1, None, None]
    log = read_log(ROOM, {"temp": TEMP[:13], "heat": heat, "run": COUNT[:13] >= 8})
    assert (log.rows.tolist(), log.records.actions.tolist()) == (
        [0, 1, 2, 5, 6, 10, 11],
        [[1, 1, 1, 0, 0, 1, 1]],
    )


@pytest.mark.parametrize(("name", "column"), [("Timestamp", WHEN), ("t", COUNT), ("t", TEMP[::-1])])
def test_a_column_that_gives_no_step_leaves_the_models(name, column):
    log = read_log(system("euler(0.5)"), LOG.assign(**{name: column}))
    assert_true(log, 0.5)
    assert "each row counts as one step" in log.warnings[0]
