"""The graph's algorithms against their definitions."""

from hypothesis import given
from hypothesis import strategies as st

from rankle.analysis.graph.solver import Need, WaitGraph
from rankle.model.escapes import CLOSED, Escape

NODES = st.integers(0, 7)
SOME = st.lists(NODES, max_size=3)
ESCAPES = st.frozensets(st.sampled_from(Escape), max_size=1)
GRAPHS = st.dictionaries(NODES, st.builds(Need, SOME, st.booleans(), SOME, escapes=ESCAPES))


@given(GRAPHS)
def test_stuck_nodes_are_those_that_no_order_of_releases_frees(needs):
    free = set(range(8)) - set(needs)
    for _ in range(8):
        for node, need in needs.items():
            enough = need.on and (all if need.needs_all else any)(n in free for n in need.on)
            if need.may_end_alone or enough or free & set(need.helpers):
                free.add(node)
    assert WaitGraph(needs).stuck == set(needs) - free


@given(GRAPHS)
def test_roots_are_the_nodes_that_reach_only_what_reaches_them(needs):
    drainage = WaitGraph(needs).drains(range(8))
    reach = {node: {node, *others} for node, others in drainage.edges.items()}
    for _ in range(3):
        reach = {node: set().union(*(reach[n] for n in seen)) for node, seen in reach.items()}
    expected = {frozenset(r) for node, r in reach.items() if all(node in reach[n] for n in r)}
    assert set(map(frozenset, drainage.roots())) == expected
    for root in drainage.roots():
        assert {*root, *drainage.upstream(root)} == {n for n in reach if root[0] in reach[n]}


def test_long_chain_needs_no_recursion():
    graph = WaitGraph({n: Need([(n + 1) % 50_000], escapes=CLOSED) for n in range(50_000)})
    [root] = graph.drains([0]).roots()
    assert len(root) == 50_000
