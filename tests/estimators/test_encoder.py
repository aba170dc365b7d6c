import io
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

from qiskit_boolean_vqml import BitEncoder
from qiskit_boolean_vqml.datasets import tic_tac_toe
from qiskit_boolean_vqml.estimators.encoding.encoder import MergedCaseWarning, UnseenValueWarning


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
def test_spellings_do_not_split_a_category(spellings):
    bits = BitEncoder().fit_transform(np.array(column("p", "q", "r", *spellings), dtype=object))
    assert bits.shape[1] == 4
    assert len(np.unique(bits[3:], axis=0)) == 1
    assert len(np.unique(bits, axis=0)) == 4


def test_lookalikes_stay_apart():
    cells = ("NA", "None", "missing", None, "1_2", "12", str(2**60), str(2**60 + 1))
    assert len(np.unique(BitEncoder().fit_transform(column(*cells)), axis=0)) == len(cells)
    genotypes = column("AA", "Aa", "aa")
    with pytest.warns(UserWarning, match="differ only in case"):
        BitEncoder().fit(genotypes)
    assert names(BitEncoder(case_sensitive=True).fit(genotypes)) == ["x0=AA", "x0=Aa", "x0=aa"]


@pytest.mark.parametrize(
    ("rows", "is_reported"),
    [
        ({"AA": 160, "Aa": 36, "aa": 2, "--": 9}, True),
        ({"AaBbCc": 20, "AABBCC": 20, "aabbcc": 20, "none": 20}, True),
        ({"a": 30, "A": 30, "b": 30, "c": 30}, True),
        ({"Y": 300, "y": 3, "N": 300}, False),
        ({"AA": 30, " AA": 30, "AB": 30}, False),
        ({"Yes": 30, "yes": 30, "No": 30, "no": 30}, False),
        ({"New York": 30, "NEW YORK": 30, "new york": 30, "Oslo": 30}, False),
    ],
)
def test_case_that_looks_deliberate_is_reported_once(rows, is_reported):
    cells = np.repeat(list(rows), list(rows.values()))
    with warnings.catch_warnings(record=True, action="always") as caught:
        BitEncoder().fit(np.c_[cells, cells, cells])
        BitEncoder(case_sensitive=True).fit(cells[:, None])
    assert [one.category for one in caught] == [MergedCaseWarning] * is_reported
    assert all("'x0'" in str(one.message) and "2 more" in str(one.message) for one in caught)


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
    assert pruned.codes_[2].shares == (0.75, 0.25)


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
