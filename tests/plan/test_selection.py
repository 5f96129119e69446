import pytest

from tests.support import write_files

LONG = "a_test_case_whose_name_is_far_too_long_for_any_column_" * 2


@pytest.fixture(autouse=True)
def project(root):
    config = """
        scopes: {mr: {n_repeat: 5}, release: {}}
        scope_aliases:
          nightly: {scope: L2, cadence: [nightly]}
        suites: {slow: false}
        exit_code_only: ["*"]
    """
    recipe = f"""
        spec: {{model: gpt, command: "true", gpus: 8, environment: dev, platforms: h100, scope: mr}}
        products:
          - {{test_case: [a, b], environment: [lts, dev], suites: core}}
          - {{test_case: a, scope: [nightly, weekly]}}
          - {{test_case: c, scope: L2, cadence: [weekly], model: bert, platforms: a100}}
          - {{test_case: ["tests/*.py", tests/x.py], scope: unit, tag: latest}}
          - {{test_case: heavy, suites: [slow, core]}}
          - {{test_case: {LONG}, scope: long, quarantine: flaky on Mondays}}
    """
    write_files(root, {"ci-gen.yaml": config, "recipes/r.yaml": recipe})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--scope mr", "a/lts b/lts a/dev b/dev"),
        ("--scope mr --environment lts --test-case b", "b/lts"),
        ("--scope nightly", "a/dev c/dev"),
        ("--scope L2", "a/dev c/dev"),
        ("--scope L2 --cadence nightly", "a/dev"),
        ("--cadence weekly", "c/dev"),
        ("--scope weekly,unit", "a/dev tests/*.py/dev tests/x.py/dev"),
        ("--model bert --tag all --suite all", "c/dev"),
        ("--model bert", "c/dev"),
        ("--platform a100", "c/dev"),
        ("--tag latest --test-cases all", "tests/*.py/dev tests/x.py/dev"),
        ("--test-cases c,tests/x*", "c/dev tests/x.py/dev"),
        ("--test-case tests/*.py", "tests/*.py/dev"),
        ("gpt/tests/*.py/dev/h100/tag=latest", "tests/*.py/dev"),
        ("gpt/?/lts/*", "a/lts b/lts"),
        ("--scope release", ""),
        ("--scope weekly --environment lts", ""),
        ("--suite slow", "heavy/dev"),
        ("--suite core --environment dev", "a/dev b/dev"),
        ("--scope mr --skip-suite core", ""),
        ("gpt/heavy/dev/h100", "heavy/dev"),
    ],
)
def test_selections(cli, arguments, expected):
    jobs = cli("list", "--format", "json", *arguments.split()).json
    found = [f"{job['test_case']}/{job['environment']}" for job in jobs]
    assert sorted(found) == sorted(expected.split())


def test_an_empty_value_means_not_given(cli):
    empty = [
        part for flag in ("scope", "model", "tag", "shard", "changed-since") for part in (f"--{flag}", "")
    ]
    listing = cli("list", *empty).out
    assert "gpt/a/dev/h100" in listing and listing == cli("list").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--scope nigthly", "unknown scope 'nigthly'\n  Did you mean 'nightly'?"),
        ("--environment ltss", "unknown environment 'ltss'\n  Did you mean 'lts'?"),
        ("--platform tpu", "unknown platform 'tpu'\n  Known: a100, h100."),
        ("--test-cases a,zzz*", "unknown test case 'zzz*'"),
        ("--skip-suite slwo", "unknown suite 'slwo'"),
        ("gpt/a/dev/h10", "Did you mean 'gpt/a/dev/h100'?"),
        ("--cluster locale", "unknown cluster 'locale'\n  Did you mean 'local'?"),
        ("--shard 3/2", "not K/N"),
        ("--n-repeat 0", "not a whole number from 1"),
        ("--time-limit 30:00", "ambiguous"),
        ("--why", "--why explains --changed-since"),
    ],
)
def test_an_unknown_value_is_an_error_not_an_empty_run(cli, arguments, message):
    outcome = cli("list", *arguments.split())
    assert outcome.code == 2 and message in outcome.err


def test_shards_split_the_jobs_evenly_and_completely(cli):
    shards = [{job["id"] for job in cli("--shard", f"{k}/3", "--format", "json").json} for k in (1, 2, 3)]
    assert sorted(map(len, shards)) == [2, 3, 3]
    assert set.union(*shards) == {job["id"] for job in cli("--format", "json").json}


def test_rows_that_differ_only_in_scope_run_once_and_others_ask_for_the_scope(cli):
    assert cli("run", "gpt/a/dev/h100", "--scope", "nightly,weekly", "--dry-run").out.count("=====") == 1
    outcome = cli("launch", "gpt/a/dev/h100", "--dry-run")
    assert (
        outcome.code == 2
        and "another n_repeat in scope 'mr' than in 'nightly'\n  Choose one with" in outcome.err
    )


def test_launch_takes_exactly_one_job(cli):
    assert "the selection holds 4 jobs, not one" in cli("launch", "--scope", "mr").err
    assert "the selection holds no job" in cli("launch", "--scope", "release").err


def test_the_preview_fits_80_columns_and_never_cuts_an_id(cli):
    text = cli("--scope", "mr,long").out
    long_id = f"gpt/{LONG}/dev/h100"
    assert [line for line in text.splitlines() if len(line) > 80] == [long_id]
    assert "in quarantine: flaky on Mondays" in text
    assert text.endswith("5 jobs, at most 20.0 GPU-hours\n")
    assert cli("--scope", "release").out == "No job matches this selection.\n"
