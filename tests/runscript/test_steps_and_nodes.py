import pytest

from tests.projects import calls, result, stand_in

CHECKED = "clusters: {local: {type: local, check_hardware: true, retries: 0}}"
STEPS = """
MODEL_ARGS: {--shared: 1}
STEPS:
  profile: {MODEL_ARGS: {--profile: true}, ENV_VARS: {SHIFT: 50}, FIRST_TASK_WRAPPER: bash wrap.sh}
  convert: {COMMAND: echo convert $CI_GEN_TASK >> calls.txt, FIRST_TASK_ONLY: true}
  perf: {}
  inputs: {ROLE: setup, COMMAND: echo inputs >> calls.txt, MODEL_ARGS: {--own: 1}, FIRST_TASK_ONLY: true}
"""


@pytest.mark.slow
def test_steps_run_in_order_on_all_tasks_and_only_the_last_is_judged(launch, root):
    (root / "wrap.sh").write_text('echo wrapped $CI_GEN_TASK >> wraps.txt; exec "$@"')
    assert launch(model_config=STEPS, row="nodes: 2").code == 0
    first, *profile, convert, perf_a, perf_b = calls(root)
    assert (first, convert) == ("inputs --own 1", "convert 0")
    assert sorted(profile) == [f"repeat=1 run=1 task={task} --shared 1 --profile" for task in (0, 1)]
    assert sorted([perf_a, perf_b]) == [f"repeat=1 run=1 task={task} --shared 1" for task in (0, 1)]
    assert (root / "wraps.txt").read_text() == "wrapped 0\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gate", "reason"),
    [("exit 2", "gate 'nccl' exited with code 2"), ("echo quiet", "gate 'nccl': the log lacks: Avg bus")],
)
def test_a_failed_gate_is_a_cluster_fault_and_nothing_runs_after_it(launch, root, gate, reason):
    steps = f"STEPS: {{nccl: {{ROLE: gate, COMMAND: {gate}, EXPECT_LOG: Avg bus}}, train: {{}}}}"
    assert launch(model_config=steps).code == 75
    stored = result(root)
    assert (stored["cause"], stored["reason"], calls(root)) == ("failed_gate", reason, [])
    assert len(stored["attempts"]) > 1


@pytest.mark.slow
def test_a_failed_setup_or_a_missing_marker_is_a_crash(launch, root):
    assert launch(model_config="STEPS: {data: {ROLE: setup, COMMAND: exit 2}, train: {}}").code == 3
    assert launch(model_config="EXPECT_LOG: all done").code == 3
    assert launch(model_config="EXPECT_LOG: all done", env={"AT_END": "echo all done"}).code == 0


@pytest.mark.slow
def test_a_gate_that_never_started_is_no_fault_of_the_cluster(launch, root):
    steps = "STEPS: {nccl: {ROLE: gate, COMMAND: 'true', ENV_VARS: {A: $%s}}, train: {}}"
    assert launch(model_config=steps % "UNSET_HERE").code == 3 and len(result(root)["attempts"]) == 1
    assert launch(model_config=steps % "REPEAT").code == 0


@pytest.mark.slow
def test_tasks_get_their_places_and_keep_in_step(launch, root):
    at_end = '((CI_GEN_TASK != 3)) || sleep 0.3; echo "end $REPEAT $CI_GEN_TASK $PET_NODE_RANK/$NNODES" >> calls.txt'
    spec = "command: bash train.sh\ntasks_per_node: 2"
    assert launch("--n-repeat", "2", env={"AT_END": at_end}, spec=spec, row="nodes: 2").code == 0
    ends = sorted(call for call in calls(root)[:8] if call.startswith("end"))
    assert ends == ["end 1 0 0/2", "end 1 1 0/2", "end 1 2 1/2", "end 1 3 1/2"]


def test_one_crashing_task_fails_the_job_and_is_named(launch, root):
    outcome = launch(
        env={"AT_END": "((CI_GEN_TASK == 0)) || { echo its last words; exit 9; }"}, row="nodes: 2"
    )
    assert outcome.code == 3 and result(root)["reason"] == "the run exited with code 9 in task 1"
    assert "its last words" in result(root)["log_tail"]


def test_a_secret_reaches_the_workload_but_no_file_or_output(launch, root, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr*t/first\nsecond-line")
    env = {"AT_END": 'echo "token: $TOKEN (${#TOKEN})"; set -x; : "$TOKEN"; exit 1'}
    spec = "command: bash train.sh\nsecrets: [TOKEN]"
    outcome = launch(env=env, spec=spec)
    assert "token: ***\n*** (24)" in outcome.out
    files = [path.read_text() for path in (root / "results").rglob("*") if path.is_file()]
    for text in (outcome.text, launch("--dry-run", env=env, spec=spec).text, *files):
        assert "s3cr" not in text and "second-line" not in text


# Names as nvidia-smi prints them.
@pytest.mark.parametrize(
    ("accelerator", "names", "reason"),
    [
        ("h100", ["NVIDIA H100 80GB HBM3"] * 2, None),
        ("a100", ["NVIDIA A100-SXM4-80GB"] * 4, None),
        ("v100", ["Tesla V100-SXM2-32GB"] * 2, None),
        ("h100", ["NVIDIA A100-SXM4-80GB"] * 2, "expected H100 GPUs, but found NVIDIA A100-SXM4-80GB"),
        ("l4", ["NVIDIA L4", "NVIDIA L40S"], "expected L4 GPUs, but found NVIDIA L40S"),
        ("b200", ["NVIDIA GB200"] * 2, "expected B200 GPUs, but found NVIDIA GB200"),
        ("h100", ["NVIDIA H100 80GB HBM3"], "expected 2 GPUs, but found 1"),
        ("h100", [], "expected H100 GPUs, but nvidia-smi named none"),
    ],
)
def test_the_hardware_must_be_what_the_platform_promised(
    launch, root, monkeypatch, accelerator, names, reason
):
    stand_in(root / "bin", monkeypatch, {"nvidia-smi": "".join(f"echo {name}\n" for name in names)})
    outcome = launch(
        row="gpus: 2", config=f"{CHECKED}\nplatforms: {{dgx_h100: {{accelerator: {accelerator}}}}}"
    )
    stored = result(root)
    assert stored["hardware"]["detected"] == list(dict.fromkeys(names))
    if reason:
        assert (outcome.code, stored["cause"], calls(root)) == (75, "wrong_hardware", [])
        assert reason in stored["reason"]
    else:
        assert outcome.code == 0 and stored["hardware"]["is_platform"]


@pytest.mark.parametrize(("gpus", "code"), [(1, 0), (2, 75)])
def test_a_gpu_that_is_cut_into_slices_does_not_count(launch, root, monkeypatch, gpus, code):
    gpu, part = "NVIDIA H100 80GB HBM3", "  MIG 1g.10gb     Device  0: (UUID: MIG-3fff)"
    listing = f"GPU 0: {gpu} (UUID: GPU-8e10)\n{part}\n{part}\nGPU 1: {gpu} (UUID: GPU-8e11)"
    program = f"if [[ $1 == -L ]]; then echo '{listing}'; else echo {gpu}; echo {gpu}; fi"
    stand_in(root / "bin", monkeypatch, {"nvidia-smi": program})
    assert launch(row=f"gpus: {gpus}", config=CHECKED).code == code
    assert ("found MIG slices" in result(root)["reason"]) == bool(code)


def test_with_the_check_off_other_hardware_is_only_recorded(launch, root, monkeypatch):
    stand_in(root / "bin", monkeypatch, {"nvidia-smi": "echo Tesla T4"})
    assert launch(row="gpus: 8").code == 0
    assert result(root)["hardware"] == dict(
        cluster="local", accelerator="h100", detected=["Tesla T4"], is_platform=False, driver=None
    )
