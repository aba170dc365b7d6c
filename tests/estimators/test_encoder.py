import datetime
import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

from qiskit_boolean_vqml import (
    BitEncoder,
    BooleanClassifier,
    BooleanRegressor,
    MergedCaseWarning,
    UnseenValueWarning,
    UnusedColumnWarning,
)
from qiskit_boolean_vqml.datasets import tic_tac_toe

pytestmark = [
    pytest.mark.filterwarnings(f"error::qiskit_boolean_vqml.{name}")
    for name in ("UnusedColumnWarning", "MergedCaseWarning")
]


def column(*cells):
    return [[cell] for cell in cells]


def names(encoder):
    return encoder.get_feature_names_out().tolist()


@estimator_checks.parametrize_with_checks([BitEncoder()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_feature_name_checks(check):
    check("BitEncoder", BitEncoder())


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, float, str, object])
def test_bits_stay_the_same_bits_even_when_constant(dtype):
    bits = np.array([[0, 1, 0], [0, 1, 1]])
    encoder = BitEncoder().fit(bits.astype(dtype))
    assert names(encoder) == ["x0", "x1", "x2"]
    for rows in (bits, 1 - bits):
        result = encoder.transform(rows.astype(dtype))
        assert result.dtype == np.uint8
        np.testing.assert_array_equal(result, rows)


def test_a_sign_is_its_bits_character():
    signs = np.array([[1, -1], [-1, -1]])
    np.testing.assert_array_equal((-1.0) ** BitEncoder().fit_transform(signs), signs)


def test_categories_match_one_hot_encoding():
    X = np.random.default_rng(0).integers(0, 7, (3000, 90))
    expected = OneHotEncoder(sparse_output=False).fit_transform(X)
    encoder = BitEncoder().fit(X)
    np.testing.assert_array_equal(encoder.transform(X), expected)
    assert encoder.exclusive_groups_ == encoder.column_bits_
    assert encoder.column_bits_[1] == tuple(range(7, 14))


@pytest.mark.parametrize(
    "spellings",
    [
        (1, "1", 1.0, " 1.0 ", "\uff11", True, "TRUE", np.float32(1)),
        ("New York", " new  york", "NEW\u00a0YORK", b"new york"),
        ("caf\u00e9", "CAFE\u0301"),
        (None, np.nan, "", "  ", pd.NA),
    ],
)
def test_rare_spellings_do_not_split_a_category(spellings):
    bits = BitEncoder().fit_transform(np.array(column("p", "q", "r", *spellings), dtype=object))
    assert bits.shape[1] == 4
    assert len(np.unique(bits[3:], axis=0)) == 1
    assert len(np.unique(bits, axis=0)) == 4


def test_lookalikes_stay_apart():
    cells = ("NA", "None", "missing", None, "1_2", "12", str(2**60), str(2**60 + 1))
    assert len(np.unique(BitEncoder().fit_transform(column(*cells)), axis=0)) == len(cells)
    genotypes = column("AA", "Aa", "aa")
    assert names(BitEncoder().fit(genotypes)) == ["x0=Aa", "x0=aa"]
    assert names(BitEncoder(case_sensitive=True).fit(genotypes)) == ["x0=AA", "x0=Aa", "x0=aa"]


@pytest.mark.parametrize(
    "spellings",
    [
        ("AA", "Aa", "aa", "--"),
        ("Pax6", "PAX6", "Sox2", "SOX2"),
        ("Polish", "polish"),
        ("3.1", "3.10", "3.9", "3.2", "3.20"),
        ("0731", "731", "00731", "V10"),
        ("0", "00", "1", "01"),
    ],
)
def test_common_spellings_stay_apart(spellings):
    encoder = BitEncoder().fit(column(*spellings * 6))
    bits = encoder.transform(column(*spellings))
    assert len(np.unique(bits, axis=0)) == len(spellings)
    assert len(set(names(encoder))) == bits.shape[1]
    for group in encoder.exclusive_groups_:
        assert bits[:, group].sum(axis=1).max() == 1


def test_spellings_share_the_bit_of_their_value():
    encoder = BitEncoder(handle_unknown="error").fit(column(*["yes", "yes", "Yes", "no"] * 5))
    assert names(encoder) == ["x0=yes (any spelling)", "x0=Yes"]
    bits = encoder.transform(column("yes", "Yes ", "YES", "NO"))
    assert bits.tolist() == [[1, 0], [1, 1], [1, 0], [0, 0]]


def test_typed_numbers_have_one_spelling():
    assert names(BitEncoder().fit([[1, "a"], [1.0, "a"], [True, "a"], [0, "a"]] * 9)) == ["x0"]
    encoder = BitEncoder().fit(column(*["1", "1.0", "1.0", "0"] * 9))
    for cell in (1, 1.0, True):
        assert encoder.transform(np.array([[cell]], dtype=object)).tolist() == [[1, 0]]


def test_merging_deliberate_case_is_reported():
    with pytest.warns(MergedCaseWarning, match="'Aa'.*'x0'"):
        encoder = BitEncoder(case_sensitive=False).fit(column(*["AA", "Aa", "--"] * 9))
    assert names(encoder) == ["x0=AA"]
    BitEncoder(case_sensitive=False).fit(column(*["Yes", "yes", "No", "no"] * 9))


DAYS = pd.Series(pd.date_range("2021-12-25", periods=15))
HOURS = pd.Series(pd.to_timedelta(np.arange(15) * 3, "h"))
SIZES = [f"s{(7 * rank) % 15}" for rank in range(15)]


@pytest.mark.parametrize(
    ("cells", "eighth_cut"),
    [
        (DAYS, "2022-01-01"),
        (DAYS.astype("datetime64[ns]"), "2022-01-01"),
        (DAYS.dt.tz_localize("Asia/Tokyo"), "2022-01-01"),
        (DAYS.dt.date, "2022-01-01"),
        (DAYS.dt.to_period("D"), "2022-01-01"),
        *[
            (DAYS.dt.strftime(form), "2022-01-01")
            for form in (
                *("%Y-%m-%d", "%Y/%m/%dT01:00+01:00", "%d.%m.%Y", "%m/%d/%Y", "%b %d, %Y"),
                *("%m/%d/%y", "%d-%b-%y", "%m/%d/%y 0:00", "%m/%d/%Y 12:00 AM"),
                *("%Y-%m-%d 12:00:00am", "%d.%m.%Y 00:00:00"),
            )
        ],
        (
            pd.Series(pd.date_range("2021-01", periods=15, freq="MS").strftime("%b %Y")),
            "2021-08-16",
        ),
        (DAYS[0] + HOURS, "2021-12-25T22:30"),
        (HOURS, "0 days 22:30:00"),
        (HOURS.astype(str), "0 days 22:30:00"),
        (pd.Series([f"{hour}:20" for hour in range(3, 18)]), "10:50"),
        (
            pd.Series([f"1/13/2021 {h % 12 or 12}:00 {'AP'[h // 12]}M" for h in range(5, 20)]),
            "2021-01-13T12:30",
        ),
        (pd.Series([datetime.timedelta(days=i - 7) for i in range(15)], dtype=object), "0 days"),
        (pd.Series(2**62 + np.arange(15)), str(2**62 + 7)),
        (pd.Series([str(10**30 + i) for i in range(15)]), str(10**30 + 7)),
        (pd.Series(pd.Categorical(SIZES, SIZES, ordered=True)), SIZES[7]),
        (pd.Series(pd.Categorical(range(0, -15, -1), range(0, -15, -1), ordered=True)), "-7"),
    ],
)
def test_ordered_values_get_thresholds(cells, eighth_cut):
    frame = cells.to_frame("x")
    encoder = BitEncoder(handle_unknown="error").fit(frame.sample(frac=1, random_state=0))
    assert names(encoder)[7] == f"x>{eighth_cut}"
    for form in (frame, frame.astype(str)):
        np.testing.assert_array_equal(encoder.transform(form), np.tri(15, 14, -1))


def test_words_and_gaps_among_dates_are_categories():
    encoder = BitEncoder().fit(column("2020-01-01", "2020-01-02", "2020-01-03", "never", None))
    assert names(encoder) == ["x0>2020-01-01", "x0>2020-01-02", "x0=never", "x0 is missing"]
    dates = np.array([["2030-01-01"], ["NaT"]], dtype="datetime64[D]")
    assert encoder.transform(dates).tolist() == [[1, 1, 0, 0], [0, 0, 0, 1]]


@pytest.mark.parametrize("more", [(), ("13/01/2024", "01/14/2024", "01/15/2024")])
def test_ambiguous_dates_are_not_guessed(more):
    with pytest.warns(UserWarning, match="'x0'.*order of day, month and year"):
        encoder = BitEncoder().fit(column("01/02/2024", "02/01/2024", "03/01/2024", *more))
    assert encoder.ordered_groups_ == ()


def test_short_years_of_unclear_century_or_position_are_not_guessed():
    with pytest.warns(UnusedColumnWarning):
        births = BitEncoder().fit(column(*(f"1/13/{year}" for year in range(50, 99))))
    with pytest.warns(UserWarning, match="order of day, month and year"):
        either = BitEncoder().fit(column("13/01/21", "14/02/22", "15/03/23"))
    assert births.ordered_groups_ == either.ordered_groups_ == ()


@pytest.mark.parametrize(
    ("letters", "length"),
    [
        ("01", 4),
        ("01", 400),
        ("012", 7),
        ("acgu", 3),
        ("xob", 9),
        ("abcdefgh", 5),
        ("0123456789", 30),
        ("ACDEFGHIKLMNPQRSTVWY", 4),
    ],
)
def test_sequences_encode_like_their_positions(letters, length):
    sites = np.random.default_rng(0).choice(list(letters), (300, length))
    encoder = BitEncoder().fit(joined := pd.DataFrame({"s": list(map("".join, sites))}))
    split = pd.DataFrame(sites, dtype="category").rename(columns="s[{}]".format)
    apart = BitEncoder().fit(split)
    assert names(encoder) == names(apart)
    np.testing.assert_array_equal(encoder.transform(joined), apart.transform(split))
    with pytest.warns(UnseenValueWarning, match="'s' has 1"):
        encoder.transform(pd.DataFrame({"s": [joined.s[0][1:]]}))


def test_effects_are_named_by_position():
    sites = np.random.default_rng(0).choice(list("ACGT"), (300, 11))
    X = pd.DataFrame({"seq": list(map("".join, sites)), "seq[0]": sites[::-1, 0]})
    model = BooleanRegressor(random_state=0).fit(X, 1.0 * (sites[:, 9] == "G"))
    assert model.explain().effects[0].to_dict()["where"] == ["seq[9]=G"]


@pytest.mark.parametrize(
    "cells",
    [
        ["north", "south", "green", "black", "white", "brown", "small", "large", "round", "stone"],
        [f"{town}{i} {i}AB" for town in ("SW", "NE", "EC") for i in range(9)],
        [f"p{i:04b}" for i in range(16)],
        ["AA", "AG", "GG", "CT", "CC", "TT", "AC", "GT", "AT", "CG"],
    ],
)
def test_words_and_codes_of_one_length_stay_whole(cells):
    assert names(BitEncoder().fit(column(*cells * 5))) == [f"x0={cell}" for cell in sorted(cells)]


@pytest.mark.parametrize(
    "numbers",
    [
        range(2010, 2024),
        range(1000, 99999, 997),
        range(100, 113),
        [n for n in range(1000, 3000, 10) if set(str(n)) <= set("0125")],
    ],
)
def test_numbers_of_one_length_stay_numbers(numbers):
    as_text = BitEncoder().fit(column(*(f"{n:0{len(str(numbers[-1]))}}" for n in numbers)))
    assert names(as_text) == names(BitEncoder().fit(column(*numbers)))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{i / 7:.2f}%" for i in range(200)],
        [f"{i:,}" for i in range(0, 1500, 7)],
        [f"patient {i}" for i in range(40)],
        ["none"] * 900 + [f"{i} kg" for i in range(100)],
    ],
)
def test_a_column_without_useful_bits_is_named(cells):
    with pytest.warns(UnusedColumnWarning, match="'lost'"):
        BitEncoder().fit(pd.DataFrame({"constant": "a", "lost": cells}))


def test_polars_encodes_like_pandas():
    polars = pytest.importorskip("polars")
    codes, gappy = [str(100 + i) for i in range(15)], [None, *range(2**60, 2**60 + 14)]
    frame = polars.DataFrame(
        {
            "shop": polars.Series(codes, dtype=polars.Categorical),
            "size": polars.Series(SIZES, dtype=polars.Enum(SIZES)),
            "day": DAYS.dt.date.tolist(),
            "time": polars.Series(DAYS.to_numpy()).dt.replace_time_zone("Asia/Tokyo"),
            "wait": HOURS.to_numpy(),
            "serial": gappy,
            "flag": [True, None, False] * 5,
        }
    )
    twin = pd.DataFrame(
        {
            "shop": pd.Categorical(codes),
            "size": pd.Categorical(SIZES, SIZES, ordered=True),
            "day": DAYS,
            "time": DAYS.dt.tz_localize("Asia/Tokyo"),
            "wait": HOURS,
            "serial": pd.array(gappy, dtype="Int64"),
            "flag": [True, None, False] * 5,
        }
    )
    encoder = BitEncoder().fit(frame)
    assert encoder.codes_ == BitEncoder().fit(twin).codes_
    np.testing.assert_array_equal(encoder.transform(frame), encoder.transform(twin))


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.coo_array])
@pytest.mark.parametrize("largest", [1, 30])
def test_sparse_input_encodes_like_dense(container, largest):
    X = np.random.default_rng(0).integers(-30, 31, (200, 4)).clip(0, largest)
    np.testing.assert_array_equal(
        BitEncoder().fit_transform(container(X)), BitEncoder().fit_transform(X)
    )
    model = BooleanClassifier(random_state=0).fit(container(X), X[:, 0] > 0)
    assert model.score(container(X), X[:, 0] > 0) == 1


@pytest.mark.parametrize(
    "form", [lambda y: y, lambda y: np.where(y, "in", "out"), lambda y: np.c_[y * 0, y * 2.5]]
)
def test_thresholds_move_to_where_the_target_changes(form):
    x = np.random.default_rng(0).permutation(2000)[:, None]
    encoder = BitEncoder().fit(x, form((x[:, 0] > 1992) | (x[:, 0] < 777)))
    assert len(names(encoder)) == 19
    assert {"x0>776.5", "x0>1992.5"} <= set(names(encoder))


def test_noise_moves_no_threshold():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 20))
    for y in (rng.standard_cauchy(1000), rng.random(1000) < 0.01, rng.integers(0, 5, 1000)):
        assert BitEncoder().fit(X, y).codes_ == BitEncoder().fit(X).codes_


def test_masked_cells_are_missing():
    X = np.ma.masked_array([[0], [1], [1]], [[False], [False], [True]])
    assert BitEncoder().fit_transform(X).tolist() == [[0, 0], [1, 0], [0, 1]]


def test_thresholds_are_quantiles_and_their_names_are_exact():
    frame = pd.DataFrame({"age": np.random.default_rng(1).lognormal(size=4000)})
    encoder = BitEncoder(max_thresholds=3).fit(frame)
    bits = encoder.transform(frame)
    np.testing.assert_allclose(bits.mean(axis=0), [0.75, 0.5, 0.25])
    for name, bit in zip(names(encoder), bits.T, strict=True):
        np.testing.assert_array_equal(frame.eval(name), bit)
    assert encoder.ordered_groups_ == ((0, 1, 2),)
    assert encoder.exclusive_groups_ == ()


@pytest.mark.parametrize("limit", [19, 255])
def test_thresholds_cover_tails_and_what_is_not_zero(limit):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=20000)
    sparse = np.where(rng.random(20000) < 0.96, 0, dense)
    bits = BitEncoder(max_thresholds=limit).fit_transform(np.c_[dense, sparse])
    assert bits.shape[1] == 2 * limit
    assert bits[:, 0].mean() > 0.98 > 0.02 > bits[:, limit - 1].mean()
    levels = bits[:, limit:].sum(axis=1)
    assert not set(levels[sparse == 0]) & set(levels[sparse != 0])
    assert np.unique(levels[sparse != 0], return_counts=True)[1].max() < 2 * 800 / limit


def test_unused_thresholds_can_be_dropped():
    X = [[0.5, "a", 0.5], [1.5, "b", 1.5], [2.5, "c", None], [3.5, "a", 2.5]]
    encoder = BitEncoder().fit(X)
    pruned, kept = encoder.keeping([1, 3])
    assert names(pruned) == ["x0>2", "x1=a", "x1=b", "x1=c", "x2 is missing"]
    np.testing.assert_array_equal(pruned.transform(X), encoder.transform(X)[:, kept])
    assert pruned.codes_[2].level_names("x2") == ["x2 has a value", "x2 is missing"]
    assert pruned.codes_[2].frequencies == (0.75, 0.25)


def test_a_stray_word_leaves_a_column_continuous():
    encoder = BitEncoder(max_thresholds=1).fit(column("0.5", 1.5, "2.5", 3.5, "?", None))
    assert names(encoder) == ["x0>2", "x0=?", "x0 is missing"]
    assert encoder.transform(column(np.inf, -np.inf, np.nan)).tolist() == [
        [1, 0, 0],
        [0, 0, 0],
        [0, 0, 1],
    ]


def test_identifiers_do_not_blow_up():
    rows = np.arange(5000)
    frame = pd.DataFrame({"id": [f"p{i}" for i in rows], "serial": rows})
    frame["town"] = np.where(rows % 2, frame["id"], "Oslo")
    frame["street"] = [f"s{i % 500}" for i in rows]
    with pytest.warns(UnusedColumnWarning):
        encoder = BitEncoder().fit(frame)
    assert [len(bits) for bits in encoder.column_bits_] == [0, 19, 1, 256]


def test_unseen_values():
    frame = pd.DataFrame({"c": list("abcab"), "b": list("yyyyn"), "n": [0.1, 0.2, 0.3, 0.4, 0.5]})
    new = pd.DataFrame({"c": ["z"], "b": ["maybe"], "n": [np.nan]})
    with pytest.warns(UnseenValueWarning, match=r"'c' has 1, such as 'z'.*'maybe'.*nan"):
        bits = BitEncoder().fit(frame).transform(new)
    assert bits.tolist() == [[0, 0, 0, 1, 1, 1, 0, 0]]
    with pytest.raises(ValueError, match=r"column 'c'.*'z'"):
        BitEncoder(handle_unknown="error").fit(frame).transform(new)


def test_column_kinds_can_be_chosen():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [0.5, 1.5, 2.5]})
    encoder = BitEncoder(continuous=["a"], categorical=[1]).fit(frame)
    assert names(encoder) == ["a>1.5", "a>2.5", "b=0.5", "b=1.5", "b=2.5"]
    with pytest.raises(ValueError, match=r"categorical must list.*'c'"):
        BitEncoder(categorical=["c"]).fit(frame)


@pytest.mark.parametrize("seed", range(3))
def test_every_container_gives_the_same_bits(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "flag": rng.random(200) < 0.5,
            "code": rng.choice([1, 2, 5, np.nan], 200),
            "word": rng.choice(np.array(["u", "v", "w", None]), 200),
            "size": np.where(rng.random(200) < 0.1, np.nan, rng.normal(size=200)),
        }
    )
    encoder = BitEncoder().fit(frame)
    expected = encoder.transform(frame)
    as_text = pd.read_csv(io.StringIO(frame.to_csv(index=False)), dtype=str, na_filter=False)
    nullable = frame.convert_dtypes().astype({"word": "category"})
    for form in (frame.to_numpy(), frame.to_numpy().tolist(), as_text, nullable):
        np.testing.assert_array_equal(BitEncoder().fit_transform(form), expected)
    for group in encoder.exclusive_groups_:
        assert expected[:, group].sum(axis=1).max() == 1
    assert encoder.transform(frame[:0]).shape == (0, expected.shape[1])


def test_tic_tac_toe_is_the_published_table(public_table):
    X, y = tic_tac_toe()
    published = public_table("tic_tac_toe")
    published.iloc[:, :9] = published.iloc[:, :9].replace("b", "blank")
    winners = published[published.iloc[:, -1] == published.iloc[:, -1].mode()[0]]
    assert set(map(tuple, X.to_numpy())) == set(map(tuple, published.iloc[:, :9].to_numpy()))
    assert set(map(tuple, X[y == "yes"].to_numpy())) == set(
        map(tuple, winners.iloc[:, :9].to_numpy())
    )


def test_times_of_two_fields_are_ordered_and_named_as_written():
    times = pd.DataFrame({"t": ["9:10", "38:00", "40:53", "59:30"]})
    encoder = BitEncoder().fit(times)
    assert encoder.transform(times).sum(axis=1).tolist() == [0, 1, 2, 3]
    assert encoder.get_feature_names_out()[1] == "t>39:26"
    with pytest.warns(UserWarning, match="hours or with minutes"):
        assert not BitEncoder().fit([["40:53"], ["1:02:10"], ["59:30"]]).codes_[0].scale
    assert not BitEncoder().fit([["1:10"], ["1:20"], ["1:40"], ["1:80"]]).codes_[0].scale


def test_dates_may_end_in_utc():
    dates = [[f"2019-01-{day} 04:26:15 UTC"] for day in (10, 20, 30)]
    assert BitEncoder().fit_transform(dates).sum(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("before", ["%Y-%m-%d", "%m/%d/%y"])
@pytest.mark.parametrize("after", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%d"])
def test_new_rows_may_write_their_dates_otherwise(before, after):
    days = pd.Series(pd.date_range("2021-01-03", periods=40, freq="9D"))
    encoder = BitEncoder().fit(days.dt.strftime(before).to_frame())
    expected = encoder.transform(days.to_frame())
    assert np.array_equal(encoder.transform(days.dt.strftime(after).to_frame()), expected)


@pytest.mark.parametrize(
    ("before", "cells"),
    [
        ("%Y-%m-%d", ("01/02/2021", "03/04/2021")),
        ("%Y-%m-%d", ("44230", "44290")),
        ("%Y-%m-%d", ("6/25/35", "7/26/36")),
        ("%Y-%m-%d", ("Jan-21", "Feb-21", "Mar-21", "Apr-21")),
        ("%m/%d/%y", ("06/25/65",)),
        ("%d/%m/%Y", ("10/25/2021", "01/10/2021", "02/10/2021")),
    ],
)
def test_new_dates_that_are_unclear_are_refused(before, cells):
    encoder = BitEncoder().fit(
        column(*pd.date_range("2021", periods=40, freq="9D").strftime(before))
    )
    with pytest.raises(ValueError, match=f"{cells[0]}.*YYYY-MM-DD"):
        encoder.transform(column(*cells))
    for placeholder in ("99/99/99", "0000-00-00", "-1"):
        with pytest.warns(UnseenValueWarning):
            encoder.transform(column(placeholder))


def test_a_placeholder_from_training_is_read_alike_on_its_own():
    cells = column(*(f"2021-0{month}-15" for month in range(1, 8)), "12/31/9999", "1/1/1900")
    encoder = BitEncoder().fit(cells)
    alone = [encoder.transform(cells[row : row + 1])[0] for row in range(9)]
    assert np.array_equal(alone, encoder.transform(cells))
    assert len(np.unique(alone, axis=0)) == 9


def test_seconds_after_training_on_two_fields_are_refused():
    with pytest.raises(ValueError, match="two fields in training"):
        BitEncoder().fit(column("30:10", "40:53", "59:30")).transform(column("1:02:10"))
