"""Random programs: the compiler against the second evaluator. `python -m language` tries more."""

import pytest

from language import campaign
from language.generator import generate
from language.shrink import shrink
from language.trial import CRASH, HANG, RIGHT, UNDEFINED, WRONG, Options, Outcome
from language.workers import Worker

# The compiler may refuse a valid program that it cannot lower, but must not get by on that.
LEAST_SHARE_THAT_RUNS = 0.75


def assert_sound(summary):
    assert not summary.failures, "\n".join([*summary.failures[:5], str(summary)])
    assert summary.share(RIGHT) >= LEAST_SHARE_THAT_RUNS, str(summary)
    # The evaluator must have a firm opinion too, or agreeing with it would mean little.
    assert summary.share(UNDEFINED) <= 0.03, str(summary)
    assert summary.exact_share >= 0.85, str(summary)
    assert summary.unbounded_share <= 0.03, str(summary)


@pytest.mark.parametrize("first", range(0, 1000, 200))
def test_random_programs(first):
    assert_sound(campaign.run(range(first, first + 200), Options(reference=True)))


@pytest.mark.parametrize("first", range(10_000, 10_200, 50))
def test_random_programs_through_pytorch(gpu, first):
    options = Options(twin_share=0, device=gpu.type)
    # Most of the time goes into ptxas, so several workers share the GPU.
    jobs = 4 if gpu.type == "cuda" else 1
    assert_sound(campaign.run(range(first, first + 50), options, jobs, timeout=180, shrinks=False))


def test_a_seed_gives_one_program():
    assert generate(7).describe() == generate(7).describe() != generate(8).describe()


def test_a_worker_that_does_not_answer_is_replaced():
    program = next(each for each in map(generate, range(100)) if len(each.definitions) == 1)
    # No process starts in a millisecond.
    worker = Worker(Options(), timeout=0.001)
    try:
        assert worker.try_program(program, 0).verdict == HANG
        worker.timeout = 60
        # Something that is no program ends the process with a traceback.
        assert worker.try_program(None, 0).verdict == CRASH
        assert worker.try_program(program, 0).verdict not in (HANG, CRASH)
    finally:
        worker.stop()


def test_shrinking_keeps_what_fails_and_drops_the_rest():
    # The first part of an output cannot stand alone, since the second gives its index an extent.
    programs = (each for each in map(generate, range(100)) if "2 * " not in each.text)
    program = next(each for each in programs if len(each.definitions) > 3)
    culprit = program.definitions[0]

    def attempt(candidate):
        return Outcome(WRONG if culprit in candidate.definitions else RIGHT)

    assert shrink(program, Outcome(WRONG), attempt)[0].definitions == (culprit,)
