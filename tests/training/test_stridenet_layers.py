import pytest
import torch
from torch.nn import functional

from gaitprint.training.stridenet.domain_adaptation import DomainAdapter
from gaitprint.training.stridenet.network import StrideNet
from gaitprint.training.stridenet.whitening import LowRankWhitening, PartWhitening

WALKS_PER_SUBJECT = 10


def compute_rank1_accuracy(embeddings):
    """Return the rank-1 accuracy of `embeddings`, sorted by subject, against each subject's first walk."""
    normalized = functional.normalize(embeddings.flatten(1))
    predictions = (normalized @ normalized[::WALKS_PER_SUBJECT].T).argmax(dim=1)
    return (predictions == torch.arange(len(embeddings)) // WALKS_PER_SUBJECT).float().mean()


@pytest.mark.parametrize(
    ("branch_name", "expected_parts"), [("brief", [6, 7, 8, 9]), ("long", [7, 8]), ("swings", [6, 7, 8, 9])]
)
def test_patch_net_has_local_receptive_field_and_ignores_pose_order(branch_name, expected_parts):
    torch.manual_seed(0)
    branch = getattr(StrideNet().eval(), branch_name)
    patches = torch.randn(1, 2, 32, 3, branch.extractor.feature_count)
    perturbed = patches.clone()
    perturbed[:, 0, 16] += 1
    difference_per_part = (branch(perturbed) - branch(patches)).abs().amax(dim=2)[0]
    assert (difference_per_part > 1e-6).nonzero()[:, 0].tolist() == expected_parts
    torch.testing.assert_close(branch(patches.flip(3)), branch(patches))


def test_part_whitening_removes_nuisance_direction_shared_by_all_parts():
    torch.manual_seed(0)
    labels = torch.arange(600) // WALKS_PER_SUBJECT
    nuisance = torch.randn(4, 48)
    parts = torch.randn(60, 4, 48)[labels] + 3 * torch.randn(600, 1, 1) * nuisance + 0.3 * torch.randn(600, 4, 48)
    whitening = PartWhitening(4, 48, 32)
    whitening.fit(parts[:500], labels[:500])
    assert compute_rank1_accuracy(parts[500:]) < 0.8
    assert compute_rank1_accuracy(whitening(parts[500:])) == 1


def test_part_whitening_accepts_one_walk_per_subject():
    torch.manual_seed(0)
    whitening = PartWhitening(4, 48, 32)
    parts = torch.randn(3, 4, 48)
    whitening.fit(parts, torch.arange(3))
    assert not whitening.own.directions.any()
    torch.testing.assert_close(whitening(parts).norm(dim=2), torch.ones(3, 4))


def test_domain_adapter_generalizes_from_nine_subjects():
    torch.manual_seed(0)
    labels = torch.arange(400) // WALKS_PER_SUBJECT
    noise_scale = torch.ones(2, 8, 1)
    noise_scale[1] = noise_scale[:, :3] = 6  # the second branch and the top three parts are noisy
    parts = torch.randn(40, 2, 8, 6)[labels] + 0.5 * noise_scale * torch.randn(400, 2, 8, 6)
    embeddings = functional.normalize(parts.flatten(1))
    adapter = DomainAdapter(embeddings[:90].reshape(90, 2, 8, 6), labels[:90])
    baseline_error_rate = 1 - compute_rank1_accuracy(embeddings[90:])
    assert 1 - compute_rank1_accuracy(adapter(embeddings[90:])) < 0.5 * baseline_error_rate


def test_domain_adapter_accepts_one_walk_per_subject():
    torch.manual_seed(0)
    parts = torch.randn(3, 2, 8, 6)
    adapter = DomainAdapter(parts, torch.arange(3))
    assert (adapter.weights == 1).all()
    torch.testing.assert_close(adapter(parts.flatten(1)).norm(dim=1), torch.ones(3))


def test_low_rank_whitening_shrinks_only_the_high_variance_axis():
    torch.manual_seed(0)
    whitening = LowRankWhitening(40, rank=8, regularization=0.1)
    features = torch.randn(500, 40)
    features[:, 3] *= 8
    whitening.fit(features, torch.zeros(500, dtype=torch.long))
    std_ratios = whitening(features).std(dim=0) / features.std(dim=0)
    assert std_ratios[3] < 0.45
    assert std_ratios[torch.arange(40) != 3].min() > 0.9
