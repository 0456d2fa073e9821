from hypothesis import given
from hypothesis import strategies as st

from rankle.reruns.reduce import reduce


def reduced(count, fails):
    """What is left, and how many tries that took."""
    best, tries = range(count), 0

    def attempt(kept):
        nonlocal best, tries
        tries += 1
        if not fails(set(kept)):
            return None
        best = kept
        return kept

    reduce(best, attempt)
    return set(best), tries


@given(st.sets(st.integers(0, 49), min_size=1, max_size=6))
def test_exactly_the_needed_items_are_left(needed):
    assert reduced(50, needed.issubset)[0] == needed


@given(st.integers(0, 1023))
def test_one_item_is_found_by_halving(needed):
    left, tries = reduced(1024, {needed}.issubset)
    assert left == {needed}
    assert tries <= 20
