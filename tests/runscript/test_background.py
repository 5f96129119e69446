import pytest

from ci_gen.plan.shell_syntax import text_after_background
from tests.projects import result


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        'bash train.sh "$@" & wait',
        "bash train.sh &",
        "bash train.sh &\nwait\nls",
        'nohup bash train.sh "$@" >log 2>&1 &\nsleep 0.3\nwait\ncat log',
        'for rank in 0; do\n  bash train.sh "$@" | cat & # one rank\ndone\nwait',
        '(cd . && bash train.sh "$@") & wait; exit 0',
        'sleep 60 & pid=$!\nbash train.sh "$@" &\nsleep 0.1; kill $pid; wait',
    ],
)
def test_a_trainer_in_the_background_still_decides_the_outcome(launch, root, command):
    spec = "command: |\n  " + command.replace("\n", "\n  ")
    assert launch(spec=spec).code == 0
    assert launch(spec=spec, env={"AT_END": "exit 7"}).code == 3
    assert "exited with code 7" in result(root)["reason"]


@pytest.mark.slow
def test_so_it_does_in_a_script_and_under_a_wrapper(launch):
    smoke = "TEST_TYPE: smoke\n"
    assert launch(spec="script: (exit 7) & wait", model_config=smoke).code == 3
    wrapped = {"spec": "command: bash train.sh & wait", "model_config": smoke + "FIRST_TASK_WRAPPER: env"}
    assert (launch(**wrapped).code, launch(env={"AT_END": "exit 7"}, **wrapped).code) == (0, 3)


@pytest.mark.parametrize("command", ['(bash train.sh "$@" &)', "bash train.sh & disown"])
def test_a_detached_trainer_is_refused(launch, command):
    outcome = launch(spec=f"command: {command}")
    assert outcome.code == 2 and "recipes/gpt.yaml:3: the command detaches its trainer" in outcome.err


@pytest.mark.parametrize(
    "command",
    [
        "nvidia-smi dmon & python train.py",
        "nvidia-smi dmon & python train.py; kill -9 $!; wait",
        '(server &); python train.py "$@" &>log && echo "a & b"',
        'python train.py "$@" & pid=$!\nwait "$pid"',
        "python train.py & wait $!",
        "python train.py 2>&1 |& tee log # or with &",
        "python train.py --mask $((A & B)) --url a\\&",
        'python train.py "$@"\nupload &',
        "cat <<END\ntrain &\nEND",
    ],
)
def test_other_ampersands_are_left_alone(command):
    assert text_after_background(command) is None


def test_a_progress_bar_gets_through_while_a_secret_in_it_is_held_back(launch, root, monkeypatch):
    monkeypatch.setenv("TOKEN", "made-up-value")
    log = '"$OUTPUT_PATH"/../../logs/*train.0.log'
    at_end = f"printf '\\r1/2 made-up'; until grep -q 1/2 {log}; do sleep 0.05; done; printf -- '-value made'"
    outcome = launch(
        env={"AT_END": at_end}, spec="command: bash train.sh\nsecrets: [TOKEN]", row="time_limit: 30"
    )
    (path,) = root.glob("results/*/attempt-1/output/logs/*train.0.log")
    assert outcome.code == 0 and path.read_bytes() == b"\r1/2 *** made"


@pytest.mark.parametrize(
    "command", ['bash -c "bash train.sh & wait"', "setsid -f bash train.sh", "coproc bash train.sh; wait"]
)
def test_a_background_that_cannot_be_waited_for_is_warned_of(launch, command):
    assert (
        "in the background, where its exit code is lost"
        in launch("--dry-run", spec=f"command: {command}").err
    )
