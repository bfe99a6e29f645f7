"""Contract tests of the built-in methods. The flow-cnn of the paper needs training, so tests/training checks it."""

import pytest
from method_contract import CONTRACT_CHECKS, check_mated_subject_ranks_first

from gaitprint import UsageError, load_method
from gaitprint.methods import CLASSICAL_METHODS, load_matcher_config


@pytest.mark.slow
@pytest.mark.parametrize("check", CONTRACT_CHECKS)
@pytest.mark.parametrize("method_name", ["stridenet", *CLASSICAL_METHODS])
def test_method_satisfies_contract(method_name, check):
    check(load_matcher_config(method_name))


@pytest.mark.parametrize(
    "spec", ["gei:direct", "gei:nn", "gei:nn64", "gei:svm", "gei:softmax", "stridenet:svm", "stridenet+geni"]
)
def test_matcher_config_supports_generic_classifiers_and_fusion(spec):
    assert load_matcher_config(spec).name == spec
    check_mated_subject_ranks_first(load_matcher_config(spec))


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ("gein", "not a method"),
        ("sarkar:cda", "no classifier"),
        ("flow-cnn-paper", "gaitprint train DATA --method flow-cnn"),
    ],
)
def test_load_method_rejects_invalid_spec(spec, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        load_method(spec)
