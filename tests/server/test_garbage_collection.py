"""The garbage collector's threshold follows the number of running calls."""

import gc
import weakref

import pytest

from spile.server import garbage_collection


def test_the_threshold_grows_with_the_running_calls_and_falls_once_their_peak_is_old(monkeypatch):
    monkeypatch.setattr(garbage_collection, "_PEAK_SECONDS", 3600)
    threshold = garbage_collection.GcThreshold()
    with threshold:
        within_call = gc.get_threshold()[0]
    for_one, *older = gc.get_threshold()
    assert within_call > for_one
    with pytest.raises(ValueError), threshold, threshold, threshold:
        raise ValueError
    with threshold:
        pass
    assert gc.get_threshold() == (3 * for_one, *older)
    monkeypatch.setattr(garbage_collection, "_PEAK_SECONDS", -1)
    with threshold:
        pass
    assert gc.get_threshold() == (for_one, *older)


def test_full_collections_are_rarer_until_the_last_running_call_ends():
    threshold = garbage_collection.GcThreshold()
    with threshold:
        with threshold:
            pass
        beside_a_call = gc.get_threshold()[2]
    assert beside_a_call > gc.get_threshold()[2]


def test_a_server_that_is_never_idle_frees_old_garbage(monkeypatch):
    class Node:
        pass

    monkeypatch.setattr(garbage_collection, "_CALLS_PER_FULL_COLLECTION", 3)
    threshold, node = garbage_collection.GcThreshold(), Node()
    node.itself, alive = node, weakref.ref(node)
    with threshold:
        gc.collect()  # it is old now, as a slow call's objects become
        del node
        freed = []
        for _ in range(3):
            with threshold:
                pass
            freed.append(alive() is None)
    assert freed == [False, False, True]
