"""When failures stop a nodeset."""

import random

import pytest

from slurm_gcp.policy.boots import Boot, mostly_failing


def stops(boots):
    return mostly_failing(boots, fewest=10, together=300) is not None


@pytest.mark.parametrize("failing", [0, 9, 10, 49, 50, 51, 100])
@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_results_decides_nothing(failing, seed):
    chance = random.Random(seed)
    boots = [Boot(chance.uniform(0, 200), failed=False) for _ in range(100)]
    verdicts = []
    for index in chance.sample(range(100), failing):
        boots[index] = boots[index]._replace(failed=True)
        verdicts.append(stops(boots))
    assert verdicts == [count > 50 for count in range(1, failing + 1)]


@pytest.mark.parametrize(("count", "expected"), [(9, False), (10, True)])
def test_it_takes_the_fewest_failures_however_far_apart(count, expected):
    assert stops([Boot(1000 * index, True) for index in range(count)]) is expected


def test_yesterdays_successes_do_not_save_an_image_that_has_broken():
    assert stops([*[Boot(0, False)] * 5000, *[Boot(3600, True)] * 10])


def test_a_burst_of_failures_is_outweighed_by_the_boots_after_it():
    assert not stops([*[Boot(0, True)] * 9, *[Boot(900, False)] * 50, Boot(5000, True)])


def test_stragglers_of_many_launches_do_not_add_up():
    launch = [(0, False)] * 95 + [(30, True)] * 5
    assert not stops(Boot(1000 * n + at, failed) for n in range(50) for at, failed in launch)
