"""Runs each example's real run script, with stand-ins that record what the programs are given."""

import hashlib
import shlex
import shutil

import pytest

from tests.projects import result, stand_in
from tests.support import REPO, write_files

EXAMPLES = {"paxml": 2, "transformer-engine": 6, "aicb": 21, "maxtext": 4}
LOCAL = ("--cluster", "local", "--n-repeat", "1")
# Appends the program's name, its arguments and its variables to a file of its task.
RECORD = r"""{ printf '%s\0' "${0##*/}" "$@"; printf '\1'; env -0; printf '\2'; } >> "$CALLS/$CI_GEN_TASK"
"""


@pytest.fixture
def example(root, monkeypatch):
    def enter(name, **programs):
        shutil.copytree(
            REPO / "examples" / name, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results")
        )
        (root / "calls").mkdir()
        monkeypatch.setenv("CALLS", str(root / "calls"))
        stand_in(root / "bin", monkeypatch, {program: RECORD + body for program, body in programs.items()})

    return enter


def recorded(root, task=0):
    """Each call's argv and variables."""
    calls = [call.split("\1") for call in (root / "calls" / str(task)).read_text().split("\2")[:-1]]
    return [
        (argv.split("\0")[:-1], dict(one.split("=", 1) for one in env.split("\0")[:-1]))
        for argv, env in calls
    ]


@pytest.mark.parametrize(("name", "count"), EXAMPLES.items())
def test_lint_has_no_errors_and_a_dry_run_prints_every_request(example, cli, root, name, count):
    example(name)
    assert cli("lint").code == 0
    outcome = cli("run", "--dry-run")
    assert outcome.code == 0 and outcome.out.count("#!/usr/bin/env bash") == count
    assert not list(root.rglob("golden_values*"))


XLA_FLAGS = """
    --xla_gpu_all_gather_combine_threshold_bytes=301989888 --xla_gpu_all_reduce_combine_threshold_bytes=301989888
    --xla_gpu_reduce_scatter_combine_threshold_bytes=4718592 --xla_disable_hlo_passes=rematerialization
    --xla_dump_hlo_pass_re=.* --xla_gpu_enable_all_gather_combine_by_dim=false
    --xla_gpu_enable_highest_priority_async_stream=true --xla_gpu_enable_pipelined_all_gather=true
    --xla_gpu_enable_pipelined_all_reduce=true --xla_gpu_enable_pipelined_reduce_scatter=true
    --xla_gpu_enable_reduce_scatter_combine_by_dim=false --xla_gpu_enable_triton_gemm=false
    --xla_gpu_enable_triton_softmax_fusion=false --xla_gpu_enable_while_loop_double_buffering=true
    --xla_gpu_graph_level=0 --xla_gpu_run_post_layout_collective_pipeliner=false
"""
PROFILE_FLAGS = """
    --xla_gpu_enable_latency_hiding_scheduler=false
    --xla_gpu_disable_async_collectives=ALLREDUCE,ALLGATHER,REDUCESCATTER,COLLECTIVEBROADCAST,ALLTOALL,COLLECTIVEPERMUTE
"""
PERF_FLAGS = """
    --xla_gpu_enable_latency_hiding_scheduler=true --xla_gpu_use_memcpy_local_p2p=false
    --xla_gpu_pgle_profile_file_or_directory_path=/opt/paxml/workspace/pgle_output_profile.pbtxt
"""
FIDDLE = """CHECKPOINT_POLICY="save_iteration_input";COMBINE_QKV=False;DCN_MESH_SHAPE=[1, 8, 1, 1];DIMS_PER_HEAD=128;\
FPROP_DTYPE="bfloat16";HIDDEN_DIMS=32768;ICI_MESH_SHAPE=[1, 1, 8, 1];MAX_SEQ_LEN=8192;MAX_STEPS=20;MODEL_DIMS=6144;\
NUM_EXPERTS=8;NUM_GPUS=64;NUM_GROUPS=64;NUM_HEADS=48;NUM_KV_HEADS=8;NUM_LAYERS=64;NUM_MICROBATCHES=1;NUM_STAGES=1;\
PERCORE_BATCH_SIZE=1.0;USE_EXPERT_PARALLEL=True;USE_FP8=1;USE_REPEATED_LAYER=False;USE_TE_DPA=True;VOCAB_SIZE=131072"""
GROK = "grok/proxy/dev/dgx_h100"


def test_grok_asks_slurm_for_what_cloudai_does(example, cli):
    example("paxml")
    words = cli("launch", GROK, "--dry-run").out.split()
    wanted = (
        "--partition=main --nodes=8 --gpus-per-node=8 --gres=gpu:8 --ntasks-per-node=8 --time=20 --mpi=pmix"
    )
    assert set(wanted.split()) <= set(words)


@pytest.mark.slow
def test_grok_runs_its_steps_with_cloudais_arguments_and_variables(example, cli, root, monkeypatch):
    pax = "for _ in {1..20}; do echo '[PAX STATUS]: train_step() took 0.5 seconds.'; done; echo '[PAX STATUS]: E2E time: 9'"
    nsys = 'while [[ $1 != bash ]]; do shift; done; exec "$@"'
    example(
        "paxml",
        python3=pax,
        python="",
        ln="",
        nsys=nsys,
        all_reduce_perf_mpi="echo '# Avg bus bandwidth : 1'",
    )
    # One task a node keeps the stand-ins few, and changes no computed value.
    recipe = root / "templates/paxml-recipe.yaml"
    recipe.write_text(recipe.read_text().replace("tasks_per_node: 8", "tasks_per_node: 1"))
    monkeypatch.setenv("SLURM_NTASKS", "64")
    config = root / "ci-gen.yaml"
    config.write_text(
        config.read_text() + "  local: {type: local, env: {SLURM_NTASKS: 64, SLURM_PROCID: $CI_GEN_TASK}}\n"
    )
    cli("launch", GROK, *LOCAL)
    assert result(root, "grok.proxy.dev.dgx_h100")["cause"] == "missing_golden"

    first, last = recorded(root), recorded(root, 7)
    assert [argv[0] for argv, _ in first] == [
        "all_reduce_perf_mpi",
        "ln",
        "nsys",
        "python3",
        "python",
        "python3",
    ]
    assert [argv[0] for argv, _ in last] == ["all_reduce_perf_mpi", "ln", "python3", "python3"]
    assert " ".join(first[2][0]).startswith(
        "nsys profile -s none -o /opt/paxml/workspace/nsys_profile_profile --force-overwrite true"
        " --cuda-graph-trace=node bash "
    )
    for (argv, env), own_flags in zip(last[2:], (PROFILE_FLAGS, PERF_FLAGS), strict=True):
        command = f"""python3 -u -m paxml.main --num_hosts=64 --server_addr={env["MASTER_ADDR"]}:12345 --host_idx=7
            --job_log_dir=/opt/paxml/workspace/ --tfds_data_dir=/opt/dataset --enable_checkpoint_saving=False
            --multiprocess_gpu --alsologtostderr --fdl_config=paxml.tasks.lm.params.nvidia.Grok_Proxy"""
        assert argv == command.split() + [f"--fdl.{item}" for item in FIDDLE.split(";")]
        assert env["XLA_FLAGS"] == " ".join(sorted((XLA_FLAGS + own_flags).split()))
        assert env["PER_GPU_COMBINE_THRESHOLD"] == "4718592"


def test_the_small_gpt_is_an_experiment_that_reads_its_last_step(example, cli):
    example("paxml")
    script = cli("launch", "gpt/small/dev/dgx_h100", "--dry-run").out
    assert (
        "configs.Synthetic126M" in script and "--fdl.MAX_STEPS=20" in script and "fdl.NUM_GPUS" not in script
    )


def test_show_names_the_layer_behind_each_flag(example, cli):
    example("paxml")
    found = cli("show", GROK, "--format", "json").json["settings"]
    origins = {
        (one["section"], one["name"].rpartition(".")[2]): one["origin"].partition(":")[0] for one in found
    }
    assert origins["test", "MAX_STEPS"] == "templates/common.yaml"
    assert origins["test", "NUM_LAYERS"] == "templates/grok.yaml"
    assert origins["test", "NUM_STAGES"] == "test_cases/grok/proxy/model_config.yaml"
    assert origins["step perf", "xla_gpu_use_memcpy_local_p2p"] == "templates/common.yaml"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "fp8"),
    [("dgx_a100", ""), ("dgx_h100", "--fp8-format hybrid"), ("l4", "--fp8-format hybrid")],
)
def test_transformer_engine_turns_fp8_on_by_capability(example, cli, root, monkeypatch, platform, fp8):
    example("transformer-engine", python3="", pip3="")
    (root / "te").mkdir()
    recipe, config = root / "recipes/mcore.yaml", root / "ci-gen.yaml"
    recipe.write_text(recipe.read_text().replace("dgx_h100]", "dgx_h100, l4]"))
    config.write_text(config.read_text().replace("platforms:", "platforms:\n  l4: {accelerator: l4}"))
    for name, value in {"TE_PATH": str(root / "te"), "MCORE_PATH": str(root), "WITH_FP8": "0"}.items():
        monkeypatch.setenv(name, value)
    assert cli("launch", f"te/L1_pytorch_mcore_integration/dev/{platform}", *LOCAL).code == 0
    _, (argv, env) = recorded(root)
    inputs = root / "te/qa/L1_pytorch_mcore_integration"
    assert argv == shlex.split(f"""
        python3 -m torch.distributed.launch --use_env --nnodes=1 --nproc_per_node=1 '{root}/pretrain_gpt.py'
        --tensor-model-parallel-size 1 --pipeline-model-parallel-size 1 --use-cpu-initialization --num-layers 2
        --hidden-size 128 --num-attention-heads 8 --seq-length 128 --max-position-embeddings 128
        --micro-batch-size 1 --global-batch-size 8 --train-iters 10 --eval-iters 10 --lr 1e-4 --mock-data
        --vocab-file '{inputs}/vocab.json' --merge-file '{inputs}/merges.txt' --transformer-impl transformer_engine {fp8}
    """)
    variables = """NVTE_TORCH_COMPILE=0 NVTE_ALLOW_NONDETERMINISTIC_ALGO=0 NVTE_FLASH_ATTN=1 NVTE_FWD_LAYERNORM_SM_MARGIN=0
        NVTE_BWD_LAYERNORM_SM_MARGIN=0 CUDA_DEVICE_MAX_CONNECTIONS=1 NVTE_BIAS_GELU_NVFUSION=0 NVTE_BIAS_DROPOUT_FUSION=0"""
    assert env.items() >= dict(pair.split("=") for pair in variables.split()).items()
    digest = hashlib.sha256((inputs / "vocab.json").read_bytes()).hexdigest()
    assert digest == "abb8b94893d582faa5e2bd70feaa39fce6da20c0316b38d6e846c120cd3b1a71"
    assert (inputs / "merges.txt").read_text() == "#version: 0.2\n"


def test_transformer_engines_own_scripts_test_the_checkout_and_keep_their_reports(
    example, cli, root, monkeypatch
):
    example("transformer-engine", pip3="[[ -f $3/qa/L1_cpp_distributed/test.sh ]]")
    write_files(root, {"te/qa/L1_cpp_distributed/test.sh": RECORD})
    monkeypatch.setenv("TE_PATH", str(root / "te"))
    assert cli("launch", "te/L1_cpp_distributed/dev/dgx_h100", *LOCAL).code == 0
    (install, _), (_, env) = recorded(root)
    assert install[:3] == ["pip3", "install", "--no-build-isolation"]
    assert (env["XML_LOG_DIR"], env["MCORE_PATH"]) == (env["OUTPUT_PATH"], "/opt/Megatron-LM")


def test_transformer_engine_skips_mxfp8_visibly(example, cli):
    example("transformer-engine")
    assert cli("--scope", "L1").out.count("skipped: requires mxfp8") == 2
    assert "SKIPPED" in cli("launch", "te/L1_pytorch_mcore_fsdp_integration/dev/dgx_h100").out


@pytest.mark.parametrize(
    ("flags", "count"),
    [((), 21), (("--suite", "deepspeed"), 2), (("--suite", "megatron"), 7), (("--suite", "aiob"), 9), (("--skip-suite", "aiob,megatron"), 5)],
)  # fmt: skip
def test_aicb_suites(example, cli, flags, count):
    example("aicb")
    assert len({job["id"] for job in cli("list", "--format", "json", *flags).json}) == count


AICB_SCRIPT = """
((RANK)) && exit ${FAIL:-0}
mkdir -p results/comm_logs
cat > results/comm_logs/test_16n_log.csv <<END
comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count
CommType.epoch_end,None,None,0,,None,None,,3298.4,0.0,0.0,1
CommType.all_reduce,CommGroup.dp_group,16,4096,test,None,None,,0.1,0.04,0.07,1
CommType.all_reduce,CommGroup.dp_group,16,1073741824,test,None,None,,10.0,100.0,${BUSBW:-187.5},1
CommType.epoch_end,None,None,0,,None,None,,11.0,0.0,0.0,1
END
"""


@pytest.mark.slow
def test_aicb_gets_its_rendezvous_and_is_judged_by_operation_and_size(example, cli, root, monkeypatch):
    example("aicb")
    write_files(root, {"aicb/scripts/coll_comm_check.sh": RECORD + AICB_SCRIPT})
    monkeypatch.setenv("AICB_PATH", str(root / "aicb"))
    job = ("launch", "collectives/all_reduce_check/dev/dgx_h100", *LOCAL)
    assert (cli(*job).code, cli("golden", "accept").code, cli(*job).code) == (1, 0, 0)
    for node in (0, 1):
        argv, env = recorded(root, node)[0]
        assert argv == [
            "coll_comm_check.sh",
            "--iter_num",
            "100",
            "--test_comm",
            "all_reduce",
            "--model_name",
            "all_reduce",
        ]
        assert (env["WORLD_SIZE"], env["RANK"], env["MASTER_ADDR"]) == ("2", str(node), "127.0.0.1")
        assert env["MASTER_PORT"] == recorded(root)[0][1]["MASTER_PORT"]
    monkeypatch.setenv("BUSBW", "150")
    outcome = cli(*job)
    assert outcome.code == 1 and "all_reduce dp_group 1073741824 B" in outcome.out
    monkeypatch.setenv("BUSBW", "187.5")
    monkeypatch.setenv("FAIL", "7")
    assert cli(*job).code == 3


def test_aicb_twins_differ_by_one_flag(example, cli):
    example("aicb")
    plain, aiob = (
        cli("launch", f"megatron/llama_405B/dev/dgx_h100/aiob={on}", "--dry-run").out
        for on in ("false", "true")
    )
    assert "--world_size 128" in plain and "--aiob_enable" not in plain and "--aiob_enable" in aiob


XLA = "--xla_tpu_scoped_vmem_limit_kib=98304 --xla_enable_async_all_gather=true"
MAXTEXT = """python3 -m maxtext.trainers.pre_train.train src/maxtext/configs/base.yml model_name=llama2-7b steps=20
    dataset_type=synthetic base_output_directory=gs://b/out run_name=ci-llama2-7b enable_checkpointing=False"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launch", "xpk", "more"),
    [
        (
            "plain",
            f"create --device-type=v6e-256 '--env=LIBTPU_INIT_ARGS={XLA}' --env=JAX_PLATFORMS=tpu,cpu",
            "",
        ),
        (
            "pathways",
            f"create-pathways --tpu-type=v6e-256 --pathways-gcs-location=gs://b/out '--custom-pathways-proxy-server-args={XLA}'",
            " enable_single_controller=True",
        ),
    ],
)
def test_one_maxtext_definition_serves_both_modes(example, cli, root, launch, xpk, more):
    example("maxtext", python3="for n in {0..19}; do echo completed step: $n, seconds: 5.6, loss: 10.3; done")
    job = f"maxtext/llama2_7b/stable/v6e_256/launch={launch}"
    request = shlex.split(cli("launch", job, "--dry-run").out.partition("\n\n")[0].replace("\\\n", ""))
    common = "xpk workload --cluster=c1 --project=p1 --zone=us-east5-b --num-slices=2 --skip-validation --docker-image=example.invalid/maxtext:1"
    given = [word for word in request if not word.startswith(("--workload=", "--command="))]
    assert sorted(given) == sorted(shlex.split(f"{common} {xpk}"))
    assert (cli("launch", job, *LOCAL).code, cli("golden", "accept").code) == (1, 0)
    assert recorded(root)[0][0] == (MAXTEXT + more).split()


def test_a_nightly_libtpu_under_pathways_gets_a_message(example, cli):
    example("maxtext")
    plain, pathways = (
        cli("launch", f"*/nightly_libtpu/*={one}", "--dry-run").out for one in ("plain", "pathways")
    )
    assert "no effect" in pathways and "no effect" not in plain
