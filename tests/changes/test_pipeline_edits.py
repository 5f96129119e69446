"""Edits to the CI files that `ci-gen init` writes: which are listed, in which words, and which are no change."""

import pytest

from ci_gen.changes.findings import Effect
from ci_gen.changes.github_edits import github_findings
from ci_gen.changes.gitlab_edits import gitlab_findings
from ci_gen.changes.pipeline_yaml import PipelineFiles
from tests.projects import make_project
from tests.support import REPO, commit_all

MAIN, LAB, HUB = ".gitlab-ci.yml", ".gitlab/ci-gen.yml", ".github/workflows/ci-gen.yml"
ACTION, SHARED = ".github/actions/set-up/action.yml", "ci/shared.yml"
WEAKER, UNKNOWN = Effect.WEAKER, Effect.UNKNOWN


def scaffold(name):
    text = (REPO / "ci_gen/scaffold/templates" / name).read_text()
    text = text.replace("@cluster_variables@", "")
    return text.replace("@runner@", "needs: [build]").replace("@", "")


FILES = {
    MAIN: f"include: [{LAB}]\nstages: [build, stage]\nbuild: {{stage: build, script: [make]}}\nlint: {{script: [ruff check]}}\n",
    LAB: scaffold("gitlab.yml"),
    HUB: scaffold("github.yml").replace("      - id: plan\n", "      - uses: ./.github/actions/set-up\n      - id: plan\n")
    + "  docs:\n    steps: [{run: make docs}]\n  deploy:\n    needs: gate\n    steps: [{run: make deploy}]\n",
    ACTION: "runs: {using: composite, steps: [{run: pip install torch}]}",
    ".github/workflows/lint.yml": "# not ci-gen\non: push\njobs: {lint: {steps: [{run: ruff check}]}}",
    SHARED: ".base: {tags: [gpu]}\n.unused: {tags: [cpu]}",
}  # fmt: skip
SECTION = {"pipeline": {"include": SHARED}, "every_job": {"extends": ".base"}}


def listed(new, old=FILES):
    versions = [PipelineFiles(files, lambda name, files=files: files[name].encode()) for files in (old, new)]
    found = [*gitlab_findings(*versions, SECTION), *github_findings(*versions)]
    return [(one.subject, one.effect, one.text) for one in found if one.effect is not Effect.NOT_WEAKER]


def edited(file, old, new):
    assert old in FILES[file]
    return FILES | {file: FILES[file].replace(old, new, 1)}


@pytest.mark.parametrize(
    ("file", "old", "new", "effect", "text"),
    [
        (LAB, "ci-gen-tests:", "ci-gen-tests:\n  allow_failure: true", WEAKER, "ci-gen-tests.allow_failure: true, so a failure no longer blocks"),
        (LAB, "ci-gen-tests:", ".ci-gen-tests:", WEAKER, "the job ci-gen-tests is no longer in the pipeline"),
        (LAB, '"merge_request_event"', '"merge_request_event"\n      when: manual', WEAKER, ".ci-gen-parent.rules.5.when: manual, so it no longer runs by itself"),
        (LAB, '"merge_request_event"', '"merge_request_event"\n      changes: [docs/**]', UNKNOWN, ".ci-gen-parent.rules.5.changes gains 'docs/**'"),
        (LAB, "  rules:\n", "  rules:\n    - when: never\n", UNKNOWN, ".ci-gen-parent.rules gains '{when: never}'"),
        (LAB, "      --n-repeat", "      --model a\n      --n-repeat", UNKNOWN, "ci-gen-configure.script gains '--model a'"),
        (LAB, "      --n-repeat", "      # so far\n      --n-repeat", UNKNOWN, "ci-gen-configure.script gains '# so far'"),
        (LAB, "    strategy: depend\n", "", UNKNOWN, "ci-gen-tests.trigger.strategy: depend -> (not set)"),
        (LAB, '{value: "yes"', '{value: "no"', UNKNOWN, "variables.FUNCTIONAL_TEST.value: yes -> no"),
        (MAIN, f"[{LAB}]", "[]", WEAKER, "the pipeline no longer runs ci-gen"),
        (MAIN, f"[{LAB}]", f"[{{local: {LAB}, rules: [{{when: never}}]}}]", UNKNOWN, f"include gains '{{local: {LAB}, rules: [{{when: never}}]}}'"),
        (MAIN, f"[{LAB}]", f"[{LAB}, {{project: a/b, file: c.yml}}]", UNKNOWN, "include gains '{project: a/b, file: c.yml}'"),
        (MAIN, "lint:", "workflow: {rules: [{if: $NEVER}]}\nlint:", UNKNOWN, "workflow.rules gains '{if: $NEVER}'"),
        (MAIN, "lint:", ".ci-gen-parent: {only: [tags]}\nlint:", UNKNOWN, ".ci-gen-parent.only gains 'tags'"),
        (MAIN, "[make]", "[make || true]", UNKNOWN, "build.script gains '|| true' ('|| true' may hide a failure)"),
        (MAIN, "lint:", "lint: [\n", UNKNOWN, "one of its versions is not valid YAML, so the pipeline was not compared"),
        (SHARED, "[gpu]", "[gpu], allow_failure: true", WEAKER, ".base.allow_failure: true, so a failure no longer blocks"),
        (HUB, "  merge_group:\n", "", WEAKER, "the workflow no longer runs on merge_group"),
        (HUB, "  pull_request:\n", "  pull_request:\n    paths-ignore: [src/**]\n", UNKNOWN, "on.pull_request.paths-ignore gains 'src/**'"),
        (HUB, "  merge_group:\n", "  merge_group:\n  pull_request_target:\n", UNKNOWN, "the workflow now also runs on pull_request_target"),
        (HUB, "continue-on-error: ${{ matrix.allow_failure }}", "continue-on-error: true", WEAKER, "jobs.test.continue-on-error: true, so a failure no longer blocks"),
        (HUB, "if: always() # a", "if: success() # a", UNKNOWN, "jobs.gate.if: always() -> success()"),
        (HUB, "    name: ci-gen gate", "    name: gate", UNKNOWN, "jobs.gate.name: ci-gen gate -> gate"),
        (HUB, 'eval "${REPORT:?}"', 'eval "${REPORT:?}"\n          exit 0', UNKNOWN, "jobs.gate.steps.report.run gains 'exit 0' ('exit 0' may hide a failure)"),
        (HUB, '"$SINCE" --against "$AGAINST" \\\n', '"$SINCE" --against "$AGAINST" \\\n          # so far\n', UNKNOWN, "jobs.plan.steps.plan.run gains '# so far'"),
        (ACTION, "torch", "torch==1", UNKNOWN, "runs.steps.1.run has 'torch==1' in place of 'torch'"),
    ],
)  # fmt: skip
def test_an_edit_is_listed_once_under_the_edited_file(file, old, new, effect, text):
    assert listed(edited(file, old, new)) == [(file, effect, text)]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        (LAB, "ci-gen-tests:", "# allow_failure: true\n\n'ci-gen-tests':"),
        (LAB, "needs: [ci-gen-configure]", "needs:\n    - 'ci-gen-configure'"),
        (LAB, "      --n-repeat", "      --n-repeat   "),
        (LAB, "ci-gen-tests:", "ci-gen-tests:\n  allow_failure: false\n  timeout: 9h"),
        (LAB, "ci-gen-tests:", "docs: {script: make, allow_failure: true}\nci-gen-tests:"),
        (LAB, "  inherit:\n    default: false", "  <<: &own {inherit: {default: False}}"),
        (MAIN, "[ruff check]", "[ruff check], when: manual"),
        (MAIN, "[build, stage]", "[lint, build, stage, deploy]"),
        (SHARED, "[cpu]", "[arm]"),
        (HUB, "          set +e\n", "          # It must get to the end.\n\n          set   +e  # really\n"),
        (HUB, '"$GITHUB_OUTPUT" \\\n            --scope', '"$GITHUB_OUTPUT" --scope'),
        (HUB, "needs: plan", "needs: [plan]"),
        (HUB, "name: Launch", "name: Train\n        timeout-minutes: 9"),
        (HUB, "  merge_group:\n", "  merge_group: {}\n  push: {branches: [main]}\n"),
        (HUB, "# nightly\n", '\n    - cron: "1 1 * * *"\n'),
        (HUB, "make docs}]", "make docs}]\n    continue-on-error: true"),
        (HUB, "make deploy", "make release"),
        (".github/workflows/lint.yml", "on: push", "on: [\n"),
    ],
)
def test_layout_stricter_settings_and_other_jobs_are_not_listed(file, old, new):
    assert listed(edited(file, old, new)) == []


@pytest.mark.parametrize("file", [MAIN, LAB, HUB])
def test_a_deleted_file_is_one_finding_and_a_new_one_is_none(file):
    without = {name: text for name, text in FILES.items() if name != file}
    assert listed(without) == [(file, WEAKER, "the pipeline file is gone")]
    assert listed(FILES, old=without) == []


def test_moving_jobs_to_another_file_is_no_change():
    moved = edited(MAIN, LAB, "ci/tests.yml") | {
        "ci/tests.yml": FILES[LAB],
        ".github/workflows/b.yml": FILES[HUB],
    }
    del moved[LAB], moved[HUB]
    assert listed(moved) == []


@pytest.mark.parametrize(
    "files",
    [
        {MAIN: "tests: {trigger: {include: ci/child.yml}, RULE}", "ci/child.yml": "gpu: {script: ci-gen run}"},
        {MAIN: "plan: {script: ci-gen generate}\ntests: {trigger: {include: [{artifact: a, job: plan}]}, RULE}"},
        {MAIN: ".run: {script: [ci-gen run]}\ntests: {script: [!reference [.run, script]], RULE}"},
        {MAIN: "variables: {RUN: ci-gen run}\ntests: {script: $RUN, RULE}"},
        {MAIN: ".a: &a {tags: [a]}\n.b: &a {RULE}\ntests: {<<: *a, script: python -m ci_gen run}"},
        {HUB: "jobs: {tests: {uses: ./.github/workflows/b.yml, RULE}}", ".github/workflows/b.yml": "jobs: {a: {steps: [{run: ci-gen run}]}}"},
        {HUB: "jobs: {a: {steps: [{run: ci-gen run}]}, tests: {needs: a, env: {ALL: 'toJSON(needs)'}, RULE}}"},
        {HUB: "jobs: {a: {needs: tests, steps: [{run: ci-gen run}]}, tests: {RULE}}"},
    ],
)  # fmt: skip
def test_a_job_counts_however_it_takes_part(files):
    old, new = ({name: text.replace("RULE", f"if: {rule}") for name, text in files.items()} for rule in "ab")
    ((_, _, text),) = listed(new, old)
    assert text.endswith("tests.if: a -> b")


def test_aliases_that_expand_without_bound_are_refused():
    levels = "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 9}]\n" for n in range(12))
    ((_, _, text),) = listed(FILES | {HUB: f"l0: &l0 a\n{levels}"})
    assert "was not compared" in text


def test_diff_lists_pipeline_edits_beside_those_of_jobs(root, cli):
    make_project(root)
    cli("init", "--to", "gitlab")
    commit_all(root)
    with (root / LAB).open("a") as file:
        file.write("  allow_failure: true\n")
    (concern,) = cli("diff", "HEAD", "--format", "json").json["checks_less"]
    assert concern["subjects"] == [LAB] and concern["certain"]


def test_a_trigger_that_names_its_generating_job_by_a_reference_is_compared():
    new = edited(LAB, "job: ci-gen-configure", "job: !reference [.names, configure]")
    ((_, effect, text),) = listed(new)
    assert effect is UNKNOWN and "trigger.include.1.job" in text
