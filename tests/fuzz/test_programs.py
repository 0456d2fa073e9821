"""The generator, the oracle and the shrinker, without any rank."""

import math
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankle.fuzz import oracle, source
from rankle.fuzz.adapter import backend_named
from rankle.fuzz.generator import Generator, Pattern, is_legal
from rankle.fuzz.programs import Kind, Operation, Program
from rankle.fuzz.shrinking import Shrinker

PLAIN = {"sum": sum, "product": math.prod, "min": min, "max": max}


def backend_of(name, ranks):
    backend = backend_named(name)
    backend.configure("python", ranks, {"built": "gloo", "version": "1"})
    return backend


def flat(runs):
    return [value for run in runs for value in run.values()]


@pytest.mark.parametrize("name", ["torch", "horovod", "mpi"])
@settings(max_examples=40)
@given(st.integers(2, 5), st.integers())
def test_programs_are_legal_and_make_a_script(name, ranks, seed):
    backend = backend_of(name, ranks)
    program = Generator(backend, seed).program()
    assert program == Generator(backend, seed).program()
    assert all(is_legal(operation, backend) for operation in program.operations)
    compile(source.script(program, backend, "a title"), "reproducer.py", "exec")


@given(st.integers(1, 64), st.integers(0, 20), st.sampled_from(sorted(PLAIN)), st.integers(0, 6))
def test_reductions_match_plain_arithmetic_and_fit_every_dtype(members, size, reduction, salt):
    operation = Operation("", size=size, reduction=reduction, salt=salt)
    parts = oracle.parts(Kind.ALL_REDUCE, operation, members)
    columns = zip(*(part.gives.values() for part in parts), strict=True)
    expected = list(map(PLAIN[reduction], columns))
    assert all(flat(part.gets) == expected for part in parts)
    assert all(0 <= value <= 127 for value in expected)


@given(st.integers(1, 6), st.integers(0, 20), st.booleans())
def test_all_to_all_delivers_each_piece_to_its_member(members, size, uneven):
    parts = oracle.parts(Kind.ALL_TO_ALL, Operation("", size=size, uneven=uneven), members)
    received = [[] for _ in parts]
    for part in parts:
        values = iter(part.gives.values())
        for member, count in enumerate(part.send_counts):
            received[member] += [next(values) for _ in range(count)]
    assert [flat(part.gets) for part in parts] == received


def test_known_failure_is_not_drawn_again():
    generator = Generator(backend_of("mpi", 2), 1)
    generator.avoid([Pattern("Barrier", frozenset())])
    calls = {each.call for _ in range(300) for each in generator.program().operations}
    assert calls == generator._backend.calls.keys() - {"Barrier"}


@pytest.mark.parametrize(("seed", "every"), [(seed, 1 + seed % 3) for seed in range(9)])
def test_failure_that_comes_only_sometimes_is_shrunk(seed, every):
    backend, runs = backend_of("torch", 2), [0]
    noise = Generator(backend, seed).program().operations
    noise = [each for each in noise if each.call not in ("gather", "barrier")]
    planted = [Operation("gather", dtype="int8", size=900, wait_after=12), Operation("barrier")]

    def fails(program):
        operations = program.operations
        runs[0] += 1
        is_its_turn = program.repeats > 1 or runs[0] % every == 0
        return is_its_turn and any(
            one.call == "gather" and one.size >= 10 and other.call == "barrier"
            for at, one in enumerate(operations)
            for other in operations[at + 1 : at + 1 + (one.wait_after or 0)]
        )

    whole = Program((*noise[:4], planted[0], *noise[4:8], planted[1], *noise[8:]))
    shrinker = Shrinker(whole, fails, partial(is_legal, backend=backend))
    shrinker.shrink()
    assert list(map(str, shrinker.best.operations)) == [
        "gather, asynchronous, 10 elements, waited for after 1 more",
        "barrier",
    ]


@pytest.mark.parametrize("name", ["torch", "horovod", "mpi"])
def test_every_call_soon_runs_beside_every_other_in_flight(name):
    backend = backend_of(name, 2)
    generator, calls = Generator(backend, 1), backend.calls
    programs = (generator.program().operations for _ in range(3 * len(calls) ** 2))
    met = {(each[0].call, each[1].call) for each in programs if each[1:] and each[0].wait_after}
    assert met == {(first, second) for first in calls for second in calls if calls[first].started}
