"""A launch that is refused sets the last result aside, and starts nothing."""

from ci_gen.results.collect import all_results
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Result, Status


def test_it_is_missing_but_not_said_to_be_running(root):
    folder = JobFolder.of(root, "m/t/dev/cpu")
    folder.attempt(1).mkdir(parents=True)
    folder.write_result(Result("m/t/dev/cpu", Status.PASSED))
    folder.set_aside()
    (result,) = all_results(root)
    assert result.status is Status.MISSING and "refused" in result.reason
    folder.submission_file.touch()
    assert "still running" in all_results(root)[0].reason
