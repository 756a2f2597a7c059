"""The garbage collector's threshold follows the number of running calls."""

import gc

import pytest

from spile.server.garbage_collection import CollectorPace


def test_the_threshold_grows_with_the_running_calls_and_returns_however_they_end():
    pace, (default, *older) = CollectorPace(), gc.get_threshold()
    with pace:
        assert gc.get_threshold() == (default, *older)
        with pytest.raises(ValueError), pace, pace:
            assert gc.get_threshold() == (3 * default, *older)
            raise ValueError
        assert gc.get_threshold() == (default, *older)
    assert gc.get_threshold() == (default, *older)
