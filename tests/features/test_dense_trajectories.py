import numpy as np

from gaitprint.features.dense_trajectories import _compute_kinematic_histograms


def test_kinematic_histograms_are_independent_of_memory_alignment():
    rng = np.random.default_rng(0)
    flow = rng.normal(size=(120, 120, 2)).astype(np.float32)
    allocations, results = [], set()
    for _ in range(20):
        allocations.append(np.empty(rng.integers(1_000, 20_000), np.float32))  # shifts the addresses of later arrays
        results.add(_compute_kinematic_histograms(flow).tobytes())
    assert len(results) == 1
