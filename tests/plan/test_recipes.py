"""Recipes to rows, seen through `ci-gen list`."""

import pytest

from tests.support import write_files

SPEC = "spec: {model: gpt, command: train, nodes: 2, gpus: 8}\n"
ROW = "environment: dev, scope: mr, platforms: dgx_h100, test_case: tiny"
PLAIN = SPEC + f"products:\n  - {{{ROW}}}\n"


@pytest.fixture
def listing(root, cli):
    def list_jobs(recipe, *arguments, config=""):
        write_files(root, {"recipes/gpt.yaml": recipe, "ci-gen.yaml": config})
        return cli("list", "--format", "json", *arguments)

    return list_jobs


def ids(outcome):
    assert outcome.code == 0, outcome.err
    return [job["id"] for job in outcome.json]


def test_every_axis_expands(listing):
    jobs = listing(
        SPEC
        + "products:\n  - {environment: [lts, dev], scope: [mr, nightly], platforms: [dgx_a100, dgx_h100],\n"
        "     n_repeat: [1, 5], time_limit: [600, 1h], test_case: [a, b]}"
    ).json
    assert len({(job["id"], job["scope"]) for job in jobs}) == 64
    expected = dict(
        id="gpt/b/dev/dgx_h100/n_repeat=5/time_limit=3600", model="gpt", test_case="b", environment="dev",
        scope="nightly", platform="dgx_h100", tag=None, n_repeat=5, time_limit=3600, nodes=2, gpus=8,
        gpu_hours=16, source="recipes/gpt.yaml:4",
    )  # fmt: skip
    assert jobs[-1].items() >= expected.items()


def test_nested_blocks_take_every_outer_name_and_fall_back_to_the_spec(listing):
    recipe = """
        spec: {model: gpt, script: "true", platforms: dgx_a100, scope: null}
        products:
          - test_case: [a, b]
            products:
              - {environment: [lts], scope: [mr]}
              - {environment: [dev], scope: [mr], platforms: [dgx_h100], tag: [new], size: [7b]}
    """
    assert ids(listing(recipe)) == [
        "gpt/a/lts/dgx_a100",
        "gpt/b/lts/dgx_a100",
        "gpt/a/dev/dgx_h100/size=7b/tag=new",
        "gpt/b/dev/dgx_h100/size=7b/tag=new",
    ]


def test_exclude_drops_combinations(listing):
    row = "environment: [lts, dev], platforms: [a, b], scope: mr, test_case: t"
    recipe = SPEC + f"products:\n  - {{{row}, exclude: [{{environment: lts, platforms: [b]}}]}}"
    assert ids(listing(recipe)) == ["gpt/t/lts/a", "gpt/t/dev/a", "gpt/t/dev/b"]


@pytest.mark.parametrize(
    ("spec", "row", "flags", "config", "expected"),
    [
        ("", "", (), "", (1, 1800)),
        ("", "", (), "scopes: {mr: {n_repeat: 2, time_limit: 2m}}", (2, 120)),
        ("n_repeat: 3, time_limit: 3m", "", (), "scopes: {mr: {n_repeat: 2, time_limit: 2m}}", (3, 180)),
        ("n_repeat: 3, time_limit: 3m", "n_repeat: [4], time_limit: [4m]", (), "", (4, 240)),
        (
            "",
            "n_repeat: [4], time_limit: [4m]",
            ("--n-repeat", "5", "--time-limit", "00:05:00"),
            "",
            (5, 300),
        ),
        ("", "n_repeat: [4], time_limit: [4m]", ("--n-repeat", "", "--time-limit", ""), "", (4, 240)),
    ],
)
def test_a_flag_beats_the_row_then_the_spec_then_the_scope(listing, spec, row, flags, config, expected):
    recipe = f"spec: {{model: gpt, command: t, {spec}}}\nproducts:\n  - {{{ROW}, {row}}}"
    (job,) = listing(recipe, *flags, config=config).json
    assert (job["id"], job["n_repeat"], job["time_limit"]) == ("gpt/tiny/dev/dgx_h100", *expected)


def test_local_recipes_and_subfolders_are_read_but_hidden_files_are_not(listing, root):
    files = {"local_recipes/a.yml": "mine", "recipes/h100/b.yaml": "deep", "recipes/._b.yaml": "hidden"}
    write_files(root, {name: PLAIN.replace("tiny", case) for name, case in files.items()})
    assert [job["test_case"] for job in listing(PLAIN).json] == ["tiny", "deep", "mine"]


def test_a_row_can_lift_the_quarantine_of_its_recipe(listing):
    recipe = PLAIN.replace("gpus: 8", "quarantine: flaky") + f"  - {{{ROW}, tag: a, quarantine: false}}"
    assert [(job["quarantine"], job["allow_failure"]) for job in listing(recipe).json] == [
        ("flaky", True),
        (None, False),
    ]


def test_rows_whose_command_names_the_scope_ask_for_it(listing, cli):
    listing(PLAIN.replace("train", "'train {scope}'").replace("scope: mr", "scope: [mr, nightly]"))
    assert "Choose one with --scope" in cli("generate").err


def test_a_stray_comma_is_read_with_a_warning(listing):
    outcome = listing(SPEC + f"products:\n  - {{{ROW}, time_limit: '1800,'}}")
    assert outcome.json[0]["time_limit"] == 1800
    assert "warning: recipes/gpt.yaml:3: '1800,' is read as 1800" in outcome.err


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("n_repeat: [0]", "'n_repeat' must be at least 1, not 0"),
        ("n_repeat: -1", "'n_repeat' must be at least 1, not -1"),
        ("n_repeat: five", "'n_repeat' must be a whole number or a list, not 'five'"),
        ("time_limit: [0]", "a duration must be above zero"),
        ("time_limit: ['30:00']", "the duration '30:00' is ambiguous"),
        ("time_limt: [60]", "unknown key 'time_limt'\n  Did you mean 'time_limit'?"),
        ("platform: a", "unknown key 'platform'\n  Did you mean 'platforms'?"),
        ("tag: []", "'tag' is empty"),
        ("tag: [[a]]", "'tag' must be text"),
        ('tag: "a\\nb"', "'tag' cannot be 'a\\nb'"),
        ("model: ../..", "'model' cannot be '../..'"),
        ("model: /etc", "'model' cannot be '/etc'"),
        ("command: other", "'command' cannot be an axis"),
        ("exclude: {enviroment: dev}", "'exclude' names no axis 'enviroment'\n  Did you mean 'environment'?"),
        ("exclude: {environment: deb}", "'exclude' names 'deb', which is no value of 'environment' here"),
        ("exclude: {}", "'exclude' is empty"),
        (f"time_limit: {'9' * 20}", f"'{'9' * 20}' is longer than the limit of a year"),
        (f"time_limit: {'9' * 400}", f"'{'9' * 400}' is not a duration"),
        ("quarantine: true", "a quarantine needs a reason"),
        ("quarantine: {until: 2030-01-01}", "'quarantine' lacks 'reason'"),
        ("quarantine: {reason: slow, until: 2030-02-31}", "there is no such day as 2030-02-31"),
        ("allow_failure: [maybe]", "'allow_failure' must be true or false"),
        ("requires: fp9", "unknown name 'fp9' in 'fp9'\n  Did you mean 'fp8'?"),
        ("requires: false and fp9", "unknown name 'fp9'"),
        ("requires: gpus.real", "cannot read the expression"),
        ("scope: nightly", "'scope' is given twice"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(listing, row, message):
    outcome = listing(SPEC + f"products:\n  - {{{ROW}, {row}}}")
    assert (outcome.code, outcome.out) == (2, "")
    assert f"recipes/gpt.yaml:3: {message}" in outcome.err


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (PLAIN.replace("command: train", "script: a, command: b"), "1: 'spec' has both"),
        (PLAIN.replace("command: train, ", ""), "1: the recipe says nothing to run"),
        (PLAIN.replace("scope: mr, ", ""), "3: this block has no 'scope'"),
        (PLAIN.replace("environment: dev", "environment: a/b"), "3: 'environment' cannot be 'a/b'"),
        (PLAIN.replace("gpus: 8", "exclude: [{enviroment: dev}]"), "1: 'exclude' names no axis"),
        (SPEC, "1: the recipe has no 'products'"),
        (PLAIN + "format_version: 2", "4: 'format_version' must be at most 1"),
        (PLAIN.replace("train", "'{model.__class__}'"), "1: '{model.__class__}' is not a placeholder"),
        (PLAIN.replace("train", "'{gpus:>9}'"), "1: '{gpus:>9}' is not a placeholder"),
        (PLAIN.replace("train", "'a }'"), "1: '}' is not a placeholder"),
        (PLAIN.replace("train", "'${HOME}'"), "1: '${HOME}' reads as a placeholder\n  Write '${{HOME}}'"),
        (PLAIN.replace("train", "t, name: '{name}'"), "1: unknown placeholder '{name}'"),
        (
            PLAIN.replace("train", "'{tag}'") + f"  - {{{ROW}, tag: a}}",
            "3: the recipe uses '{tag}', but this",
        ),
    ],
)
def test_a_bad_recipe_is_refused(listing, recipe, message):
    assert f"recipes/gpt.yaml:{message}" in listing(recipe).err


def test_all_errors_of_all_files_come_at_once(listing, root):
    write_files(root, {"recipes/other.yaml": "spec:\n\tmodel: a"})
    outcome = listing("""
        spec:
          model: gpt
          node: 2
          script: |
            echo one
            echo {test_cases}
        products:
          - {environment: dev, scope: mr, platforms: a, test_case: t, n_repeat: 0}
          - {environment: dev, scope: mr, platforms: a, test_case: u, time_limit: "5:00"}
    """)
    places = [line.split(": ")[0] for line in outcome.err.splitlines() if not line.startswith(" ")]
    assert places == [*(f"recipes/gpt.yaml:{line}" for line in (3, 6, 8, 9)), "recipes/other.yaml:2"]


def test_a_flood_of_errors_is_cut_short(listing):
    errors = listing(SPEC + "products:\n" + "  - {n_repeat: 0}\n" * 5000).err
    assert errors.count("must be at least 1") == 100 and "stopped after 100 errors" in errors


@pytest.mark.parametrize(
    "recipe",
    [
        PLAIN.replace("train", f"'{'{zz}' * 5000}'"),
        PLAIN + f"  - {{{ROW}}}\n" * 200,
        SPEC + "products:\n" + "  - {nodes: 1}\n" * 200,
    ],
    ids=["placeholders", "duplicates", "missing axes"],
)
def test_no_kind_of_error_floods_the_screen(listing, recipe):
    errors = listing(recipe).err
    assert "stopped after 100 errors" in errors and len(errors.splitlines()) <= 202


def test_the_same_id_twice_in_a_scope_names_both_lines(listing):
    outcome = listing(PLAIN + f"  - {{{ROW}, n_repeat: 3}}")
    assert outcome.code == 2
    assert (
        "gpt.yaml:4: gpt/tiny/dev/dgx_h100 is in scope 'mr' twice: here and at recipes/gpt.yaml:3"
        in outcome.err
    )


def test_a_huge_product_is_counted_not_built(listing):
    axes = ", ".join(f"axis{n}: {list(range(100))}" for n in range(6))
    assert "expand to 1,000,000,000,000 rows" in listing(SPEC + f"products:\n  - {{{ROW}, {axes}}}").err


def test_an_unknown_platform_is_a_warning_until_its_row_is_to_run(listing, cli):
    outcome = listing(PLAIN.replace("dgx_h100", "dg  x_h100"), config="platforms: {dgx_h100: {}}")
    expected = "recipes/gpt.yaml:3: unknown platform 'dg  x_h100'\n  Did you mean 'dgx_h100'?"
    assert outcome.code == 0 and f"warning: {expected}" in outcome.err
    for command in ("launch", "run", "generate"):
        outcome = cli(command)
        assert outcome.code == 2 and outcome.err.startswith(expected)


def test_a_requirement_skips_the_row_with_its_reason(listing):
    recipe = (
        SPEC
        + "products:\n  - {environment: d, scope: mr, test_case: t, platforms: [a100, l4, x], requires: fp8}"
    )
    config = "accelerators: {new: {features: [fp8]}}\nplatforms: {a100: {}, l4: {}, x: {accelerator: new}}"
    jobs = listing(recipe, config=config).json
    assert [job["skip"] for job in jobs] == ["requires fp8; on a100, fp8 is false", None, None]
    assert [job["gpu_hours"] for job in jobs] == [0, 8, 8]


def test_a_requirement_on_unknown_hardware_is_an_error(listing):
    outcome = listing(SPEC + f"products:\n  - {{{ROW.replace('dgx_h100', 'box')}, requires: fp8}}")
    assert outcome.code == 2 and "need the platform's 'accelerator'" in outcome.err


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("scope: {}", "1: unknown key 'scope' in the file\n  Did you mean 'scopes'?"),
        ("scopes:\n  mr: {n_repeat: 0}", "2: 'n_repeat' must be at least 1"),
        ("platforms:\n  a: {cluster: locl}", "2: unknown cluster 'locl'\n  Did you mean 'local'?"),
        ("platforms:\n  a: {accelerator: h1000}", "2: unknown accelerator 'h1000'\n  Did you mean 'h100'?"),
        ("clusters:\n  a: {type: slrum}", "2: 'type' cannot be 'slrum'\n  Did you mean 'slurm'?"),
        ("suites: {big: false}", "1: no row is in the suite 'big'"),
        ("recipes: [elsewhere]", "1: there is no recipes folder elsewhere"),
    ],
)
def test_a_bad_config_is_refused(listing, config, message):
    outcome = listing(PLAIN, config=config)
    assert outcome.code == 2 and f"ci-gen.yaml:{message}" in outcome.err


def test_the_config_is_found_above_and_is_optional(listing, cli, root, monkeypatch):
    listing(PLAIN)
    monkeypatch.chdir(root / "recipes")
    assert cli("--format", "json").json[0]["source"] == "gpt.yaml:3"
    monkeypatch.chdir(root)
    (root / "ci-gen.yaml").unlink()
    assert cli("--format", "json").json[0]["cluster"] == "local"


CLEAN = """\
spec:
  model: modèle
  command: train
  gpus: 8
products:
  - environment: ["3.10", "on", "no"]
    scope: [mr]
    platforms: [dgx_h100]
    n_repeat: [5]
    test_case: [tiny]
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"---\n{CLEAN}...\n---\n",
        CLEAN.replace('"', ""),
        CLEAN.replace("[5]", "'5'").replace("8", '"8"').replace("[mr]", "mr"),
        "x-shared: &shared {scope: [mr]}\n" + CLEAN.replace("scope: [mr]", "<<: *shared"),
    ],
    ids=[
        "bom",
        "crlf",
        "utf-16",
        "utf-16 without a mark",
        "markers",
        "unquoted",
        "quoted scalars",
        "merge key",
    ],
)
def test_a_recipe_reads_the_same_however_it_was_saved(listing, saved):
    jobs = listing(saved, config="scopes: {mr: {time_limit: '60'}}\r\n".encode("utf-16")).json
    assert [(job["id"], job["n_repeat"], job["gpus"], job["time_limit"]) for job in jobs] == [
        (f"modèle/tiny/{environment}/dgx_h100", 5, 8, 60) for environment in ("3.10", "on", "no")
    ]


def test_generate_warns_of_a_job_with_no_model_config(listing, cli):
    listing(PLAIN)
    outcome = cli("generate")
    assert (
        outcome.code == 0
        and "warning: recipes/gpt.yaml:3: there is no test_cases/gpt/tiny/model" in outcome.err
    )
