import pytest
from helpers import (
    make_dataset,
)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data"), 16)
