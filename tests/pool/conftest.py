import pytest

import pgas


@pytest.fixture(scope="session")
def pools():
    """One for each set of options, so each test also checks that the last left it whole."""
    made = {}

    def get(n, **options):
        key = n, *options.items()
        if key not in made:
            made[key] = pgas.Pool(n, timeout=60, **options)
        return made[key]

    yield get
    for pool in made.values():
        pool.shutdown()


@pytest.fixture
def pool(pools):
    return pools(2)
