import pytest

from pgas_transports.conformance import CHECKS, Runner
from pgas_transports.interface import TransportError, load


@pytest.fixture(scope="module", params=["shm", "tcp"])
def runner(request):
    try:
        transport = load(request.param)
    except TransportError as error:
        if request.param != "shm":
            raise
        pytest.skip(str(error))
    with Runner(transport) as runner:
        yield runner


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_transport_keeps_its_promise(runner, check):
    if not check.applies_to(runner.transport):
        pytest.skip("this transport shares no memory")
    runner.run(check)
