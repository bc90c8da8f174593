import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ofusym
from ofusym.codegen import compile_model
from ofusym.logs import read_log


def system(state="state x = 0", clock="euler(1)", move="d(x) = (u - x)*dt + dW"):
    return compile_model(ofusym.parse(f"{state}\naction u in [-9, 9]\nclock {clock}\n{move}"))


PLAIN = system()
ROWS = "0,1000.5,1\n1.1,1001.25,-2\n2,999,0.5\n"
TABLE = [[1000.5, 1001.25], [1, -2], [1001.25, 999], [1.1, 0.9]]


@pytest.fixture
def read(tmp_path):
    def read(text, system=PLAIN, **options):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_log(system, tmp_path / "log.csv", **options)

    return read


def stamped(*stamps):
    return "time;x;u\n" + "".join(f"{stamp};{i};0\n" for i, stamp in enumerate(stamps))


@pytest.mark.parametrize(
    "text",
    [
        "time,x,u\n" + ROWS,
        "\ufeff Time , X,U \n" + ROWS,
        ("time,x,u\n" + ROWS).replace("\n", "\r\r\n"),
        ("time,x,u\n" + ROWS).replace("\n", "\r"),
        ("time,x,u\n" + ROWS).replace(",", "\t"),
        ("# time x u\n" + ROWS).replace(",", "   "),
        ("time,x,u\n" + ROWS).replace("\n", ",\n") + ",,,\n",
        'Log of x, "May\n\nsep=,\ntime,x,u\n' + ROWS,
        *(f"time,x (°C),u [€]\n{ROWS}".encode(name) for name in ("utf-16", "utf-16-be", "cp1252", "utf-32")),
        "time;x;u\n0 s;1000,5 °C;1 m3/h\n1,1 s;1001,25°C;-2 m3/h\n2 s;999 °C;0,5 m3/h\n",
        "time,x,u\n" + ROWS.replace("-2", "(2)"),
        "Time (s)  x (m)  u\n" + ROWS.replace(",", " "),
        b"Oven at 20 \xb0C\ntime,x,u\n" + ROWS.encode(),
        "time;x;u\n0;1000,5;1\n\n1,1;1001,25;-2\n2;999;0,5\n",
        "time;x;u\n0;1.000,5;1\n1,1;1\u00a0001,25;\u22122\n2;999;0,5\n",
        'note,u,x,time\n"a\nb",on,"1,000.5",0\n,-2,"1,001.25",1.1\n,.5,9.99e2,2\n',
    ],
)
def test_spellings_of_one_log(read, text):
    log = read(text)
    np.testing.assert_allclose(log.records.table, TABLE)
    assert (log.dropped, log.warnings) == (0, ())


def test_a_doubtful_number_follows_the_mark_shown_elsewhere(read):
    assert read("x;u\n1.234;0,5\n2.000;0\n").records.states.item() == 1234
    assert read('x,u\n"1,234",0.5\n2,0\n').records.states.item() == 1234
    assert read("x;u\n1,234;0,5\n2;0\n").records.states.item() == 1.234


@pytest.mark.parametrize(
    "stamps",
    [
        ("2024-02-28T12:00:00", "2024-02-29 00:00", "2024-02-29T13:00:00+01:00"),
        ("28/02/2024 12:00", "29/02/2024 00:00", "29/02/2024 12:00"),
        ("2/28/24 12:00 PM", "2/29/24 12:00 AM", "2/29/24 12:00 PM"),
        ("01.02.2024 12:00:00", "02.02.2024 00:00:00", "02.02.2024 12:00:00,0"),
        ("30 Apr 2024 12:00", "1 May 2024 00:00", "1 May 2024 12:00"),
        ("2024/02/01 12:00", "2024/02/02 00:00", "2024/02/02 12:00"),
        ("Feb 1, 2024 12:00:00.5", "Feb 2, 2024 0:00:00.5", "Feb 2, 2024 12:00:00.5"),
        ("13-Feb-24 12:00", "14-Feb-24 00:00", "14-Feb-24 12:00"),
        ("13/02/2024, 12:00", "14/02/2024, 00:00", "14/02/2024, 12:00"),
        ("13/02/2024 12:00", "14/02/2024", "14/02/2024 12:00"),
        ("0 days 12:00:00", "1 days 00:00:00", "1 days 12:00:00"),
        ("00:00:00", "12:00:00", "24:00:00"),
        ("20240228T120000Z", "20240229T000000Z", "20240229T120000Z"),
        ("20240228_120000", "20240229_000000", "20240229_120000"),
        (202402281200, 202402290000, 202402291200),
        ("2024-10-26 18:00 CEST", "2024-10-27 05:00 CET", "2024-10-27 17:00 CET"),
        (
            "Sat Mar  9 06:00:00 PM EST 2024",
            "Sun Mar 10 07:00:00 AM EDT 2024",
            "Sun Mar 10 07:00:00 PM EDT 2024",
        ),
        ("2024-02-28 12:00 Asia/Tokyo", "2024-02-29 00:00 Asia/Tokyo", "2024-02-29 12:00 Asia/Tokyo"),
        [f"2024-10-{stamp}:00[Europe/Paris]" for stamp in ("26T18:00+02", "27T05:00+01", "27T17:00+01")],
    ],
)
def test_spellings_of_dates(read, stamps):
    assert read(stamped(*stamps), time_unit="12h").records.durations.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("text", "options", "says"),
    [
        ("", {}, "empty"),
        ("time,x,u\n", {}, "0 rows"),
        (b"PK\3\4\x14\0\0\0\x08\0\xa1\n", {}, "not a table"),
        ("time,x1,u\n" + ROWS, {}, "(?s)no column 'x'.*--column x=\"x1\""),
        ("time,x (m),x (ft),u\n0,1,3,0\n", {}, "both named 'x'"),
        ("time,x,y,u\n" + ROWS, {}, ":1:.*4 names, and no row has more than 3 cells"),
        ("time,x,u\n" + ROWS.replace("\n", ",7\n"), {}, ":2:.*more cells"),
        ("n,x,u\n1,5,1,7\n2,4,0,7\n3,6,1,7\n", {}, ":2:.*more cells"),
        ("x,u\n20,5,1\n20,7,0\n21,1,1\n", {}, ":2:.*more cells"),
        ("x,u\n1,900 W\n2,1.1 kW\n", {}, ":3:.*'1.1 kW' is not in the unit of '900 W'"),
        ("time,name,value\n0,x,1\n0,v,1\n", {}, "(?s)no column 'u'.*'x', 'v'"),
        ("name,value\nx,1\nu,1\nx,2\n", {}, "no times to bring them together"),
        (stamped("59:58.5", "59:59.5"), {"time_unit": "s"}, ":2:.*'59:58.5' is no time of day"),
        (stamped(45000.5, 45000.6), {"time_unit": "h"}, ":2:.*45000.5.*spreadsheet's date"),
        (stamped("2024-10-27 02:30 MESZ", "2024-10-27 02:00 MEZ"), {}, ":3:.*from 'MESZ' to 'MEZ'"),
        ("time,x,u\n" + ROWS, {"time": "t"}, "no column 't'"),
        ("time,x,u\n" + ROWS, {"column": {"y": "x"}}, "'y', which is no state"),
        ("x,x,u\n" + ROWS, {}, "both named 'x'"),
        ("time,x,u\n0,1,1\n1,1,5,1\n", {}, ":3:.*more cells"),
        ("time,x,u\n0,1,1\n1,1,5,1,5,3,2\n", {}, ":3:.*more cells"),
        ('time,x,u\n0,1,1\n1,"1,1\n', {}, ":3:.*never closed"),
        ("x;u\n1,234;0\n2;0\n", {}, ":2:.*'1,234' may mark decimals or thousands"),
        ("x;u\nlow;0\nhigh;0\n", {}, ":2:.*'low', which is not a number"),
        (stamped(0, 1, 1, 2), {}, ":4:.*repeats that of line 3"),
        (stamped(0, 2, 1, 3), {}, ":4:.*backward from line 3"),
        (stamped("01/02/2024", "02/02/2024"), {"time_unit": "d"}, ":2:.*'01/02/2024' may put the day"),
        (stamped("2024-01-01", "2024-01-02"), {}, "time unit"),
        (stamped("2024-01-01", "2024-01-02"), {"time_unit": "moon"}, "unknown time unit"),
    ],
)
def test_refusals_name_the_cause(read, text, options, says):
    with pytest.raises(ofusym.ModelError, match=says):
        read(text, **options)


def test_a_bad_cell_or_a_gap_drops_only_what_it_touches(read):
    log = read("time,x,u\n0,0,0\n1,1,\n2,2,0\n3,#DIV/0!,0\n4,4,0\n5,5,0\n7,7,0\n8,8,0\n")
    assert log.records.states.tolist() == [[0, 4, 7]]
    assert (log.dropped, log.row(1)) == (4, "line 6")
    assert all(
        part in "\n".join(log.warnings) for part in ("line 5: '#DIV/0!'", "gap in time, first at line 7")
    )


def test_without_times_an_empty_row_is_a_lost_reading(read):
    log = read("lap time,x,u\n0,0,0\n1,1,0\n\n3,3,0\n4,4,0\n\n")
    assert (log.records.states.tolist(), log.dropped) == ([[0, 3]], 2)
    assert '--time "lap time"' in log.warnings[0]


def test_events_move_by_eps_whatever_the_wait(read):
    waits = read(stamped(0, 0.01, 0.01, 2.5, 3, 500), system(clock="poisson(mean=0.5)"))
    assert (waits.records.durations.tolist(), waits.dropped) == ([0.5] * 4, 1)
    jitter = read(stamped(0, 1.1, 2, 4, 5), system(move="next(x) = 0.5*x + u + dW"))
    assert (jitter.records.durations.tolist(), jitter.dropped) == ([1] * 3, 1)


def test_irregular_sampling_is_not_a_gap():
    times = np.random.default_rng(0).uniform(0.2, 2, 500).cumsum()
    log = read_log(PLAIN, {"time": times, "x": times, "u": 0 * times})
    np.testing.assert_array_equal(log.records.durations, np.diff(times))


def test_newest_first(read):
    assert read(stamped(3, 2, 1)).records.table.tolist() == [[2, 1], [0, 0], [1, 0], [1, 1]]


@pytest.mark.parametrize(
    "rows", ["a,0,1 a,1,2 b,0,3 b,1,4", "a,0,1 b,0,3 a,1,2 b,1,4", "7,0,1 ,1,2 8,0,3 ,1,4"]
)
def test_no_transition_spans_two_runs(read, rows):
    log = read("run,time,x,u\n" + rows.replace(" ", ",0\n") + ",\n")
    assert (log.records.table[[0, 2]].tolist(), log.dropped) == ([[1, 3], [2, 4]], 0)


def test_states_out_of_range():
    columns = {"x": [0.5, 1.00001, 0.5, -999, 0.25], "u": np.zeros(5)}
    log = read_log(system("state x in [0, 1] clipped = 0"), columns)
    assert log.records.next_states.tolist() == [[1, 0.5]]
    assert "'x' is outside its range [0, 1], first at row 3" in log.warnings[0]
    angles = read_log(system("state x in [0, 1] periodic = 0"), {"x": [0.5, 1.25], "u": [0, 0]})
    assert angles.records.next_states.item() == 0.25


def test_data_frames_and_mappings():
    index = pd.date_range("2024-03-31", periods=4, freq="h", tz="Europe/Paris")
    frame = pd.DataFrame({"Level": pd.array([1, 2, None, 4], dtype="Int64"), "u": True}, index=index)
    log = read_log(PLAIN, frame, column={"x": "level"}, time_unit="h")
    assert (log.records.table.ravel().tolist(), log.dropped) == ([1, 1, 2, 1], 2)
    vector = system("state x[2] = 0", move="d(x) = -x*dt")
    log = read_log(vector, {"y": np.array([[1, 2], [3, 4]]), "u": [0, None]}, column={"x": "y"})
    assert log.records.table.ravel().tolist() == [1, 2, 0, 3, 4, 1]
    with pytest.raises(ofusym.ModelError, match="x has 2, u has 1"):
        read_log(PLAIN, {"x": [1, 2], "u": [0]})


def test_names_that_differ_in_case_or_clash_with_bookkeeping(read):
    clash = system("state time = 0\nstate U = 0", move="d(time) = dt\nd(U) = u*dt")
    assert read("u,U,time,time_\n1,2,3,0\n4,5,6,1.25\n", clash).records.table.T.tolist() == [
        [3, 2, 1, 6, 5, 1.25]
    ]


@settings(max_examples=60)
@given(
    st.lists(
        st.sampled_from(
            [
                *',;\n\n"-. \0',
                "1",
                "2,5",
                "x",
                "inf",
                "1e999",
                "1:2",
                "2024-01-01",
                "3/4/24",
                "u",
                " CET",
                "%",
            ]
        )
    )
)
def test_any_text_gives_a_log_or_a_message(tmp_path_factory, pieces):
    path = tmp_path_factory.mktemp("log") / "log.csv"
    path.write_text("time,x,u\n" + "".join(pieces))
    try:
        table = read_log(PLAIN, path, time_unit="s").records.table
    except ofusym.ModelError as error:
        assert "log.csv" in str(error)
    else:
        assert np.isfinite(table).all() and (table[-1] > 0).all()
