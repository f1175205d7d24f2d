"""The checks that CI runs over the emulated GPU can fail."""

from benchmarks import counts


def test_a_count_may_fall_or_rise_by_less_than_a_tenth():
    recorded = {"call": {"instructions": 1000, "sectors": 500, "launches": 50}}
    found = {"call": {"instructions": 1099, "sectors": 20, "launches": 55}}
    assert counts.risen(found, recorded) == ["call: launches rose from 50 to 55"]
