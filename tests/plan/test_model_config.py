"""Model configs to the arguments and variables that the workload really gets."""

import json

import pytest

from tests.projects import CASE, make_project
from tests.support import write_files

ECHO = "command: printf '%s\\n' >seen.txt"


@pytest.fixture
def launch(root, cli):
    def run(model_config, spec=ECHO, row="", templates=(), config=""):
        make_project(root, model_config, spec, row, config + "\nexit_code_only: ['*']")
        write_files(root / "templates", dict(templates))
        return cli("launch")

    return run


@pytest.fixture
def seen(root, launch):
    def lines(*arguments, **settings):
        outcome = launch(*arguments, **settings)
        assert outcome.code == 0, outcome.text
        return (root / "seen.txt").read_text().splitlines()

    return lines


def test_arguments_keep_their_spelling_and_stay_single_words(seen):
    model_config = r"""
        ENV_VARS: {DATA: /my data, BLEND: $DATA/blend}
        MODEL_ARGS:
          --flag: true
          --quoted-flag: "true"
          --bare:
          --word: True
          --off: false
          --lr: 1e-4
          --eps: .01
          --octal: 010
          --space: a b
          --several: "[a b]"
          --list: [c, d e]
          --pattern: ([0]*3+[1]*11)|x
          --text: it's "so" `id` $(id) $$HOME \n
          --path: ${DATA}/x:$BLEND:${UNSET_HERE:-no "one"}
          --twice: 1
          --twice: 2
          trainer.devices: 8
    """
    assert seen(model_config) == [
        *(
            "--flag",
            "--quoted-flag",
            "--bare",
            "--word",
            "True",
            "--off",
            "false",
            "--lr",
            "1e-4",
            "--eps",
            ".01",
        ),
        *("--octal", "010", "--space", "a b", "--several", "a", "b", "--list", "c", "d e"),
        *("--pattern", "([0]*3+[1]*11)|x", "--text", 'it\'s "so" `id` $(id) $HOME \\n'),
        *("--path", '/my data/x:/my data/blend:no "one"', "--twice", "2", "trainer.devices=8"),
    ]


def test_hydra_arguments_and_defaults_with_variables(seen):
    model_config = "ENV_VARS: {A: a b}\nMODEL_ARGS:\n  ckpt: null\n  dim: ${model.dim}/$${seed}\n  dir: ${UNSET_HERE:-${A}/$A/$$}"
    assert seen(model_config) == ["ckpt=null", "dim=${model.dim}/${seed}", "dir=a b/a b/$"]


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("train 2>&1 | tee log", "a pipe"),
        ("train |\n  tee log", "a pipe"),
        ("train |& tee log", "a pipe"),
        ("if true; then train; fi", "a compound statement"),
        ("(cd sub; train)", "a compound statement"),
        ("train &", "a compound statement"),
        ("for i in 1; do train; done > log", "a compound statement"),
        ("train || exit 1", "'exit'"),
        ("train\necho done", "'echo'"),
        ("bash -lc 'train'", "a shell's own command line"),
        ('# no "$@" here\ntrain | tee log', "a pipe"),
        ("train ${{X:-a|b}} `a | b`", None),
        ("train # why", "a comment"),
        ("python <<END\ntrain()\nEND", "a here-document"),
        ("yes | head -1 >x; cd sub && train 'a|b' \"$(a | b)\" 2>&1", None),
        ("a | b # why\ntrain \\\n  --flag", None),
        ('train "$@" | tee log', None),
        ("a || train", None),
    ],
)
def test_arguments_are_never_put_where_they_would_miss_the_trainer(root, cli, command, ending):
    make_project(root, "MODEL_ARGS: {--a: 1}", f"command: {json.dumps(command)}")
    outcome = cli("launch", "--dry-run")
    assert (outcome.code, cli("lint").code) == ((2, 1) if ending else (0, 0))
    assert not ending or f"the command ends in {ending}" in outcome.err


def test_an_unset_variable_stops_the_run_and_is_named(launch):
    outcome = launch("MODEL_ARGS: {--data: $NO_SUCH_DATA_PATH/x}")
    assert outcome.code == 3 and "NO_SUCH_DATA_PATH: is not set" in outcome.out


def test_layers_merge_key_by_key_and_can_remove(seen, monkeypatch):
    monkeypatch.setenv("INHERITED", "from the runner")
    templates = {
        "common.yaml": "MODEL_ARGS: {--a: common, --b: common, --c: common}\nENV_VARS: {V: common}",
        "models/gpt.yml": "extends: common\nMODEL_ARGS: {--b: model, --d: model}",
        "fast.yaml": "extends: common\nMODEL_ARGS: {--d: fast}",
    }
    model_config = """
        extends: [models/gpt, fast]
        MODEL_ARGS: {--c: {remove: true}, --v: "${V:-unset} ${INHERITED:-unset}"}
        ENV_VARS: {V: {remove: true}, INHERITED: {remove: true}}
        STEPS: {train: {MODEL_ARGS: {--a: step}}}
    """
    assert " ".join(seen(model_config, templates=templates)) == "--a step --b model --d fast --v unset unset"


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("--key value", "--b 1 2 --a --c"),
        ("--key=value", "--b=[1, 2] --a=true --c"),
        ("key=value", "b=[1, 2] a=true c"),
        ("--fdl.KEY=value", "--fdl.b=[1, 2] --fdl.a=true --fdl.c"),
    ],
)
def test_flag_sets_take_the_style_of_their_destination(seen, style, expected):
    flags = f"style: {style}, flags: {{b: [1, 2], a: true, c: }}"
    lines = seen(f"MODEL_ARGS: {{--var: $FLAGS}}\nFLAG_SETS: {{x: {{into: FLAGS, {flags}}}, y: {{{flags}}}}}")
    assert lines[1] == " ".join(lines[2:]) == expected


def test_values_are_computed_from_the_job_and_from_variables(seen):
    model_config = """
        ENV_VARS: {TOTAL: 1000, EACH: {compute: TOTAL // (nodes * gpus)}}
        MODEL_ARGS: {--half: {compute: EACH / 2}, --big: {compute: size > 3}, --each: $EACH}
    """
    assert seen(model_config, row="gpus: 8, size: 7, nodes: 1")[:5] == [
        "--half",
        "62.5",
        "--big",
        "--each",
        "125",
    ]


def test_whole_sections_can_be_removed_and_an_argument_may_be_called_compute(seen):
    parent = "ENV_VARS: {A: 1}\nSTEPS: {x: {COMMAND: exit 1}}\nLIGHTWEIGHT: {TRAIN_STEPS: 1}\nFLAG_SETS: {f: {flags: {a: 1}}}"
    own = "".join(f"{key}: {{remove: true}}\n" for key in ("ENV_VARS", "STEPS", "LIGHTWEIGHT", "FLAG_SETS"))
    arguments = "MODEL_ARGS: {compute: 'fast${A:-}${remove:-}'}"
    assert seen(f"extends: p\n{own}{arguments}", templates={"p.yaml": parent}) == ["compute=fast"]


def test_conditions_apply_within_their_own_layer(seen):
    parent = "WHEN:\n  - {if: fp8, MODEL_ARGS: {--fp8: hybrid, --x: parent}}\n  - {if: mxfp8, MODEL_ARGS: {--mx: 1}}"
    own = "extends: p\nMODEL_ARGS: {--x: child}\nWHEN: [{if: cuda >= 12.1, MODEL_ARGS: {--new: true}}]"
    config = "platforms: {dgx_h100: {facts: {cuda: 12.9}}}"
    assert seen(own, templates={"p.yaml": parent}, config=config) == [
        "--fp8",
        "hybrid",
        "--x",
        "child",
        "--new",
    ]


@pytest.mark.parametrize(
    ("model_config", "message"),
    [
        ("TEST_TYPE: regualr", "'TEST_TYPE' cannot be 'regualr'\n  Did you mean 'regular'?"),
        ("MODE: inferense", "'MODE' cannot be 'inferense'"),
        ("TEST_TYPE: checkpoint-consistency", "ci-gen does not compare checkpoints for a 'command' recipe"),
        ("TEST_TYPE: ckpt-resume", "a resume test needs the step of its checkpoint"),
        ("{TEST_TYPE: ckpt-resume, TRAIN_STEPS: 5, RESUME_STEP: 5}", "RESUME_STEP leaves no step to run"),
        ("TEST_TYPE: release", "a release test needs its target step"),
        ("TEST_TYPE: frozen-start", "a frozen test needs a stored checkpoint"),
        ("TEST_EVALUATION: xpass", "the test does not say how it must fail"),
        ("EXPECT_FAILURE: {log: '('}", "invalid regular expression"),
        (
            "{TEST_TYPE: release, TRAIN_STEPS: 5, EXPECT_FAILURE: {exit_code: 1}}",
            "a release test cannot expect",
        ),
        ("METRIC: [loss]", "unknown key 'METRIC' in the file\n  Did you mean 'METRICS'?"),
        ("ENV_VARS: {'A;B': 1}", "'A;B' is not allowed in 'ENV_VARS'"),
        ("MODEL_ARGS: {--a: {remove: false}}", "'remove' cannot be 'false'\n  {remove: true}, on its own"),
        ("WHEN: [{if: scope == 'mr'}]", "unknown name 'scope'"),
        ("""MODEL_ARGS: {--a: {compute: "'%999999999999d' % 1"}}""", "cannot compute"),
        ("MODEL_ARGS: {trainer: {max_steps: 4}}", "unknown key 'max_steps' in 'trainer'\n  Text, a list"),
        ("extends: nothing", "unknown parent 'nothing'"),
        ("MODEL_ARGS: {--lr: 1, --lrr: {remove: true}}", "'--lrr' is removed, but no parent sets it"),
        (
            "MODEL_ARGS: {--a: {compute: node * 2}}",
            "unknown name 'node' in 'node * 2'\n  Did you mean 'nodes'?",
        ),
        ("WHEN: [{if: mxfp8, MODEL_ARGS: {--a: {compute: node}}}]", "unknown name 'node'"),
        ("WHEN: [{if: mxfp8 and fp88}]", "unknown name 'fp88'"),
        ("MODEL_ARGS: {--a: {compute: 1 // gpus}}", "cannot compute '1 // gpus'"),
        ("MODEL_ARGS: {--a: {compute: 9 ** 9 ** 9}}", "cannot read the expression"),
        ("MODEL_ARGS: {--a: {compute: open('f')}}", "cannot read the expression"),
        ("ENV_VARS: {A: {compute: B}, B: {compute: A}}", "computed values form a cycle"),
        ("STEPS: {a: {ROLE: gate, COMMAND: x}}", "no step has the role 'run'"),
        ("STEPS: {../a: {}}", "'../a' is not allowed in 'STEPS'"),
        (
            "{MODEL_ARGS: {--a: 1}, STEPS: {a: {COMMAND: 'x # why', MODEL_ARGS: {--b: 1}}}}",
            "the command ends in a",
        ),
    ],
)
def test_a_bad_model_config_is_refused_before_anything_runs(launch, root, model_config, message):
    outcome = launch(model_config)
    assert outcome.code == 2 and f"{CASE}/model_config.yaml:1: {message}" in outcome.err
    assert not (root / "seen.txt").exists()


def test_cycles_and_long_chains_of_parents_are_refused(launch):
    outcome = launch("extends: a", templates={"a.yaml": "extends: b", "b.yaml": "extends: a"})
    assert "templates/b.yaml:1: templates extend each other in a cycle: a -> b -> a" in outcome.err
    chain = {f"t{n}.yaml": f"extends: t{n + 1}" for n in range(17)}
    assert "deeper than the limit of 16" in launch("extends: t0", templates=chain).err


@pytest.mark.slow
def test_a_script_may_read_keys_of_its_own_but_not_misspell_ours(launch):
    assert launch("SERVER_PORT: 80", spec="script: 'true'").code == 0
    assert launch("TEST_TYP: smoke", spec="script: 'true'").code == 2
    assert launch("SERVER_PORT: 80").code == 2


def test_show_says_which_rule_each_metric_gets(root, cli):
    make_project(
        root, "METRICS: [lm loss, iteration-time, ms_ssim]\nCHECKS: {lm loss: {rel_tol: 2%}}", golden=False
    )
    rules = {
        s["name"]: s["value"]
        for s in cli("show", "--format", "json").json["settings"]
        if s["section"] == "rule"
    }
    assert "2%" in rules["lm loss"] and "above" in rules["iteration-time"] and "above" not in rules["ms_ssim"]
    write_files(root, {"test_cases/gpt/tiny/golden_values_dev.json": "{"})
    outcome = cli("show")
    assert outcome.code == 0 and "golden_values_dev.json" in outcome.err and "2%" in outcome.out
