import itertools

import pytest

from tests.support import postgres

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def shared_database():
    with postgres.postgres_server() as url:
        yield postgres.new_database(url)


@pytest.fixture
def database_url(shared_database):
    """The URL of an empty schema. A database for each test would be hundreds of files."""
    schema = f"test_{next(_numbers)}"
    postgres.execute(shared_database, f"CREATE SCHEMA {schema}")
    return f"{shared_database}?options=-csearch_path%3D{schema}"
