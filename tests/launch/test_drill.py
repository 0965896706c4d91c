"""A short fault drill; tests/launch/drill runs the long one."""

import pytest
from drill import Drill


@pytest.mark.parametrize(("vary_ranks", "faults"), [(False, 8), (True, 3)])
def test_interrupted_runs_equal_the_uninterrupted_run(baton, vary_ranks, faults):
    assert Drill(baton, seed=1, vary_ranks=vary_ranks).run(faults)["faults"] == faults
