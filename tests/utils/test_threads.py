"""Pipeline stages, fork-join and the limit on native threads."""

import threading
from functools import partial
from itertools import count

import cv2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitprint.utils.threads import limit_native_threads, prefetch_items, run_concurrently


@settings(max_examples=30, deadline=None)
@given(st.lists(st.none() | st.integers()), st.integers(1, 4))
def test_prefetch_items_preserves_order(items, buffer_size):
    assert list(prefetch_items((item for item in items), buffer_size)) == items


def test_prefetch_items_raises_after_earlier_items():
    items = prefetch_items((1 // divisor for divisor in (1, 0)), 4)
    assert next(items) == 1
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_prefetch_items_closes_producer_and_reuses_its_thread():
    closing_threads = []

    def generate_numbers():
        try:
            yield from count()
        finally:
            closing_threads.append(threading.current_thread())

    for _ in range(2):
        items = prefetch_items(generate_numbers(), 2)
        assert next(items) == 0
        items.close()
    first_thread, second_thread = closing_threads
    assert first_thread is second_thread is not threading.current_thread()


def test_run_concurrently_returns_nested_results_in_order():
    def compute_powers(base):
        return run_concurrently([partial(pow, base, exponent) for exponent in range(5)])

    results = run_concurrently([partial(compute_powers, base) for base in range(8)])
    assert results == [[base**exponent for exponent in range(5)] for base in range(8)]


def test_limit_native_threads_restores_count_after_overlapping_contexts():
    expected_count = cv2.getNumThreads()
    first, second = limit_native_threads(), limit_native_threads()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert cv2.getNumThreads() == 1
    assert cv2.getNumThreads() == expected_count
