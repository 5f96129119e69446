"""Steps, a gate and a bandwidth regression on real Slurm, with small stand-in workloads."""

import pytest

from tests.projects import calls, make_project, result
from tests.support import write_files

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("slurm")]

CONFIG = """
platforms: {dgx_h100: {cluster: h100}}
clusters: {h100: {type: slurm, partition: h100, poll_interval: 0.2, check_hardware: false, retries: 1}}
"""
STEPS = """
STEPS:
  nccl: {ROLE: gate, COMMAND: bash gate.sh, EXPECT_LOG: Avg bus bandwidth}
  profile: {MODEL_ARGS: {--profile: true}, ENV_VARS: {SHIFT: 50}}
  perf: {}
"""
GATE = """
echo "gate $CI_GEN_NODE job=$SLURM_JOB_ID" >> calls.txt
[[ " $BAD_NODES " == *" $CI_GEN_NODE "* ]] || ((CI_GEN_TASK)) || echo '# Avg bus bandwidth    : 111.111'
"""
ALL_REDUCE = """
((CI_GEN_TASK)) && exit
echo '#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong'
echo "    128     32 float    sum    -1 21.89   0.01   0.01      0 17.61   0.01   0.01      0"
echo "1048576 262144 float    sum    -1 40.00  26.21 $BUSBW      0 40.00  26.21  45.87      0"
"""


def test_steps_share_one_allocation_and_each_has_its_log(slurm, root, cli):
    make_project(root, STEPS, row="nodes: 2, gpus: 8", config=CONFIG)
    write_files(root, {"gate.sh": GATE})
    assert cli("launch").code == 0
    (attempt,) = result(root)["attempts"]
    assert sorted(calls(root)[:2]) == [f"gate {node} job={attempt['scheduler_id']}" for node in ("h1", "h2")]
    assert [call.endswith("--profile") for call in calls(root)[2:]] == [True, True, False, False]
    logs = {path.name for path in root.glob("results/*/attempt-1/output/logs/*")}
    assert logs >= {
        f"{step}.{task}.log" for step in ("once.nccl", "repeat-1.profile", "repeat-1.perf") for task in (0, 1)
    }


@pytest.mark.parametrize(("bad", "code", "last"), [("h1", 0, "completed"), ("h1 h2", 75, "failed_gate")])
def test_a_failed_gate_moves_the_job_to_another_node(slurm, root, cli, monkeypatch, bad, code, last):
    make_project(root, STEPS, row="gpus: 8", config=CONFIG)
    write_files(root, {"gate.sh": GATE})
    monkeypatch.setenv("BAD_NODES", bad)
    assert cli("launch").code == code
    attempts = [(attempt["cause"], attempt["nodes"]) for attempt in result(root)["attempts"]]
    assert attempts == [("failed_gate", ["h1"]), (last, ["h2"])]
    assert len(calls(root)) == (2 if code else 4)


def test_a_bandwidth_regression_is_named_by_its_message_size(slurm, root, cli, monkeypatch):
    model_config = "METRICS: [busbw]\nMETRIC_SOURCE: {format: nccl}"
    make_project(root, model_config, "command: bash all_reduce.sh", "nodes: 2, gpus: 8", CONFIG, golden=False)
    write_files(root, {"all_reduce.sh": ALL_REDUCE})
    monkeypatch.setenv("BUSBW", "45.87")
    assert (cli("launch").code, cli("golden", "accept").code) == (1, 0)
    monkeypatch.setenv("BUSBW", "40.00")
    assert cli("launch").code == 1
    assert "busbw" in result(root)["reason"] and "1048576 B" in result(root)["reason"]
