import pandas as pd
import pytest

from benchmarks.harness import DATA


@pytest.fixture(scope="session")
def public_table():
    """Return a reader for the public data sets, which are not part of the repository."""

    def read(name):
        found = list(DATA.glob(f"*/{name}.csv"))
        if not found:
            pytest.skip(f"the public data set {name} is not in BOOLEAN_VQML_DATA")
        return pd.read_csv(found[0])

    return read
