import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

ENVIRONMENT = {
    # Every core has a worker already. Tests of threads ask threadpoolctl for more.
    "OMP_NUM_THREADS": "1",
    # Keep freed arrays for reuse, where glibc would unmap them and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # An idle cluster spends a tenth of a core on watching itself.
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "1h",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "5s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}
"""Inherited by pytest's workers, clusters and notebook kernels."""
for name, value in ENVIRONMENT.items():
    os.environ.setdefault(name, value)
if os.environ["OMP_NUM_THREADS"] == "1":
    threadpool_limits(1)  # Without workers, pytest's warning filters have loaded NumPy already.
os.environ["MPLBACKEND"] = "Agg"
gc.set_threshold(50_000)

settings.register_profile(
    "quick",
    max_examples=15,
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Long tests go first, so that no worker ends alone, and one worker starts the cluster."""

    def place(item):
        names = getattr(item, "fixturenames", ())
        return "cluster" not in names, "run" not in names, "classic_is_level" not in item.name

    items.sort(key=place)
    gc.freeze()  # Spares the collector from walking every imported module again and again.


@pytest.fixture(scope="session")
def shared():
    """The folder of real records, which may not be redistributed with the project."""
    folder = Path(os.environ.get("XEOF_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not folder.is_dir():
        pytest.skip(f"no real records at {folder}: set XEOF_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes. Use as `with distributed.Client(cluster):`."""
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as local:
        yield local
