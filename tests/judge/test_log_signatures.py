import itertools
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from ci_gen.base.errors import InputError
from ci_gen.judge import crash, log_signatures
from ci_gen.judge.log_signatures import Signatures
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Attempt, Cause
from tests.clusters.harness import Bash, Launcher, causes

ECC = "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered"
NCCL = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)"
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3\n    raise ValueError("x")'
FILLER = "iteration 1 | lm loss: 1.0E+01 | number of nan iterations: 0 |\n" * 10_000


def diagnose(tmp_path, lines, size=None):
    log = tmp_path / "log.txt"
    log.write_text("\n".join(lines) + "\n")
    found = Signatures([]).diagnose(log, size, lambda: False)
    return found and found.cause.value


@pytest.mark.parametrize(
    "lines",
    [
        [TRACEBACK, ECC],
        [FILLER, NCCL, "RuntimeError: NCCL communicator was aborted"],
        ["RuntimeError: [gloo] Connection closed by peer", ECC],
        ["torch.distributed.DistBackendError: NCCL error in: utils.hpp:275, unhandled system error"],
    ],
)
def test_a_fault_that_comes_first_is_the_clusters(tmp_path, lines):
    assert diagnose(tmp_path, lines) == "fault_signature"


@pytest.mark.parametrize(
    "lines",
    [
        [TRACEBACK, "ValueError: bad shape", FILLER, NCCL],
        ["[rank0]: AssertionError", NCCL],
        ["RuntimeError: CUDA error: an illegal memory access was encountered", NCCL],
        ["iteration 9 | lm loss: nan |", NCCL],
        [NCCL, FILLER, "Rank 0: found NaN in local grad norm"],
        [NCCL, "run.sh: line 3: 12 Segmentation fault (core dumped)"],
    ],
)
def test_an_earlier_error_a_nan_or_a_segfault_outranks_a_signature(tmp_path, lines):
    assert diagnose(tmp_path, lines) == "application_error"


def real_logs():
    _, *paragraphs = Path(__file__).with_name("failure_lines.txt").read_text().strip().split("\n\n")
    for paragraph in paragraphs:
        if paragraph.endswith("]") and paragraph[1:-1].isidentifier():
            cause = paragraph[1:-1]
        else:
            yield pytest.param(paragraph, cause, id=paragraph[-50:])


@pytest.mark.parametrize(("log", "cause"), list(real_logs()))
def test_what_real_programs_print_gets_its_cause(tmp_path, log, cause):
    assert (diagnose(tmp_path, [log]) or "none") == cause


@pytest.mark.parametrize(
    "source", ['    raise OSError(f"KeyError: {key}")', '[rank0]:     assert ok, "Stale file handle"']
)
def test_a_tracebacks_source_line_is_not_the_error(tmp_path, source):
    (tmp_path / "log").write_text(f"{source}\nValueError: the reason\n")
    assert Signatures([]).diagnose(tmp_path / "log").line == "ValueError: the reason"


def test_a_small_shared_memory_is_named_and_not_retried(root):
    said = "ncclSystemError: failed\nError while creating shared memory segment /dev/shm/nccl-a"
    [attempt] = Launcher(root, Bash(f"printf '%b\\n' {said!r}; exit 1")).run()
    assert attempt.cause.value == "application_error" and "a larger /dev/shm" in attempt.detail


def test_running_out_of_gpu_memory_is_not_the_clusters_fault(tmp_path):
    assert diagnose(tmp_path, ["torch.OutOfMemoryError: CUDA out of memory.", NCCL]) == "out_of_memory"


def test_what_a_job_prints_after_the_launcher_ended_it_does_not_count(tmp_path):
    assert diagnose(tmp_path, ["step 1", NCCL], size=7) is None


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_cancel_ends_the_search_of_a_tasks_own_log(tmp_path, is_cancelled):
    (tmp_path / "task.log").write_text(FILLER + ECC)
    failed = SimpleNamespace(is_finished=False, failed_tasks=[0], logs=[tmp_path / "task.log"])
    attempt = Attempt(1, Cause.APPLICATION_ERROR)
    found = crash.diagnose(attempt, JobFolder(tmp_path), [failed], Signatures([]), lambda: is_cancelled)
    assert (found and found.line) == (None if is_cancelled else ECC)


def test_a_signature_in_the_log_of_a_good_run_means_nothing(root):
    assert causes(Launcher(root, Bash(f"echo '{NCCL}'")).run()) == ["completed"]


def test_a_project_adds_signatures_of_its_own(root):
    workload = Bash("echo 'OSError: lustre client 12 evicted'; exit 1")
    settings = "{type: local, retries: 0, fault_signatures: ['client [0-9]+ evicted']}"
    assert causes(Launcher(root, workload).run()) == ["application_error"]
    assert causes(Launcher(root, workload, settings).run()) == ["fault_signature"]


@pytest.mark.parametrize(
    ("pattern", "message"), [("Xid (", "not a regular expression"), ("a|", "matches every log")]
)
def test_a_bad_signature_is_refused_with_its_line(root, pattern, message):
    with pytest.raises(InputError, match=f"ci-gen.yaml:2: .*{message}"):
        Launcher(root, Bash("true"), f"type: local\nfault_signatures: ['{pattern}']").run()


STEPS = [f"step {number} loss 2" for number in range(1, 6)]
HARMLESS = "ModuleNotFoundError: No module named 'fastkernels'"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (
            [HARMLESS, *STEPS, "RuntimeError: CUDA error: uncorrectable ECC error encountered"],
            "fault_signature",
        ),
        (["ncclSystemError: retrying", *STEPS, "ValueError: shapes do not fit"], "application_error"),
        (
            [HARMLESS, *["x" * 1000] * 600, *STEPS, "torch.OutOfMemoryError: CUDA out of memory"],
            "out_of_memory",
        ),
        ([HARMLESS, *STEPS], None),
        (["ValueError: rank 1 died", *STEPS[:2], "ncclRemoteError: a peer has gone"], "application_error"),
        (["uncorrectable ECC error", *STEPS], "fault_signature"),
    ],
)
def test_an_error_after_which_training_went_on_is_not_the_cause(tmp_path, lines, cause):
    assert diagnose(tmp_path, lines) == cause


def test_no_built_in_pattern_has_a_choice_outside_parentheses():
    """Such a pattern could match without its opening words, which the search looks for first."""
    groups = json.loads(Path(log_signatures.__file__).with_suffix(".json").read_text())
    for pattern in itertools.chain.from_iterable(groups.values()):
        outside = re.sub(r"\\.", "", pattern)
        replaced = 1
        while replaced:
            outside, replaced = re.subn(r"\([^()]*\)", "", outside)
        assert "|" not in outside, pattern


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("NET/IB : Got completion with error 12", "fault_signature"),
        ("NET/IB: Got completion with error 12", "fault_signature"),  # without the optional space
        ("urllib.error.HTTPError: HTTP Error 429: Too Many Requests", "fault_signature"),
        ("urllib.error.HTTPError: HTTP Error 404: Not Found", "application_error"),
        ("Caught signal 11", "application_error"),
        ("Caught signal 15", None),
    ],
)
def test_one_line_is_found_among_many_that_differ_only_in_their_numbers(tmp_path, line, cause):
    assert diagnose(tmp_path, [FILLER, "Caught signal 10", line]) == cause
