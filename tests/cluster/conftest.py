import pytest
from clusters import Cluster, thorough


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture(
    params=[
        "srun",
        pytest.param("mpiexec", marks=thorough),
        pytest.param("mpiexec-mpi", marks=thorough),
    ]
)
def launch(request, cluster):
    """`launch(text, ranks, *args, env=...)`, under each launcher and kind of transport."""
    launcher, _, transport = request.param.partition("-")

    def launch(*args, env=None, **options):
        env = {"PGAS_TRANSPORT": transport or None, **(env or {})}
        return getattr(cluster, launcher)(*args, env=env, **options)

    return launch
