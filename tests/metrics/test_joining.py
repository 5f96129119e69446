from ci_gen.metrics.ranks import merge_rank_files
from ci_gen.metrics.series import Measurements, join
from ci_gen.metrics.source import Source
from tests.makers import INF, LOSS, run_of


def by_rank(runs):
    return merge_rank_files({f"task {rank}": run for rank, run in enumerate(runs)}, Source(), are_logs=True)


def items(run):
    return list(run.series[LOSS].values.items())


def test_a_later_window_replaces_every_step_from_its_first():
    joined = join([run_of([1, 1, 1, 1, 1]), run_of({}), run_of({3: 2, 4: 2})])
    assert (items(joined), joined.last_step) == ([(1, 1), (2, 1), (3, 2), (4, 2)], 4)
    assert items(join([run_of([1, 1]), run_of({2: 2})])) == [(1, 1), (2, 2)]


def test_the_mean_of_the_tasks_that_have_a_value_counts():
    merged = by_rank([run_of({2: 1}), run_of([2, 2, 2]), run_of([3], "other")])
    assert (items(merged), len(merged.series)) == ([(1, 2), (2, 1.5), (3, 2)], 2)
    assert items(by_rank([run_of({"a": 1}), run_of({"a": 2, "b": 2})])) == [("a", 1.5), ("b", 2)]


def test_nothing_undoes_a_value_that_is_not_finite():
    for combine in (join, by_rank):
        for parts in ([run_of([1, INF]), run_of([1, 1])], [run_of([1, 1]), run_of([1, INF])]):
            assert items(combine(parts)) == [(1, 1), (2, INF)]


def test_warnings_are_kept_and_nothing_is_false():
    assert join([Measurements(warnings=("cut",)), run_of([1])]).warnings == ("cut",)
    assert [bool(run) for run in (join([]), run_of({}), run_of([0]))] == [False, False, True]
    assert join([]).last_step is None


def test_a_later_window_says_when_it_changes_a_value():
    assert join([run_of([1, 2]), run_of({2: 2, 3: 3})]).warnings == ()
    assert "went back to step 2" in join([run_of([1, 2]), run_of({2: 9, 3: 3})]).warnings[0]


def test_ranks_that_differ_are_named_and_a_placeholder_gives_way():
    assert by_rank([run_of([3, 2]), run_of([3, 2])]).warnings == ()
    run = by_rank([run_of([-1, -1]), run_of([3, 2])])
    assert items(run) == [(1, 3), (2, 2)]
    assert "never changes in task 0" in run.warnings[0]
