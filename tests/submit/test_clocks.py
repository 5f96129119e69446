from ci_gen.clusters.backend import FORGOTTEN, JobPhase, State
from ci_gen.submit.watch import JobClocks
from tests.clusters.harness import cluster

QUEUED, RUNNING, PAUSED, ENDED = (
    State(p) for p in (JobPhase.QUEUED, JobPhase.RUNNING, JobPhase.PAUSED, JobPhase.ENDED)
)


def new_clocks():
    settings = "{type: slurm, queue_timeout: 5000, hang_timeout: 100, lost_after: 50, outage_timeout: 300}"
    return JobClocks(cluster(settings).timeouts, time_limit=1000, now=0)


def verdicts(*seen, talkative=True):
    """The cause with which each (time, state) would end the job."""
    clocks, found = new_clocks(), []
    for now, state in seen:
        clocks.last_output_at = now if talkative else 0
        verdict = clocks.update(state, now)
        found.append(verdict and verdict.cause.value)
    return found


def test_the_time_limit_counts_from_the_start_not_from_the_submission():
    assert verdicts((4000, QUEUED), (4010, RUNNING), (5000, RUNNING), (5020, RUNNING))[2:] == [
        None,
        "time_limit",
    ]


def test_a_suspended_job_uses_up_neither_its_time_nor_its_silence():
    seen = (0, RUNNING), (10, PAUSED), (3000, PAUSED), (3010, RUNNING), (3100, RUNNING), (3120, RUNNING)
    assert verdicts(*seen, talkative=False) == [None] * 5 + ["hang"]


def test_output_holds_off_the_hang_limit():
    assert verdicts((0, RUNNING), (900, RUNNING)) == [None, None]


def test_a_job_that_ended_between_two_polls_keeps_its_own_verdict():
    assert verdicts((0, RUNNING), (9000, ENDED), talkative=False) == [None, None]


def test_a_job_that_is_put_back_in_the_queue_was_preempted():
    assert verdicts((0, QUEUED), (1, RUNNING), (2, QUEUED)) == [None, None, "preemption"]


def test_an_unknown_job_is_lost_unless_its_log_grows_and_even_then_not_for_ever():
    assert verdicts((0, FORGOTTEN), (49, FORGOTTEN), (51, FORGOTTEN), talkative=False) == [None, None, "lost"]
    assert verdicts((0, FORGOTTEN), (900, FORGOTTEN), (1100, FORGOTTEN)) == [None, None, "lost"]


def test_an_outage_is_counted_from_the_last_answer():
    clocks = new_clocks()
    clocks.update(QUEUED, 1000)
    assert clocks.check_outage("down", 1299) is None
    assert clocks.check_outage("down", 1301).detail == "the scheduler was unreachable for 5m: down"
