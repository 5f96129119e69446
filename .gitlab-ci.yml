# Unit tests, and then a generated child pipeline for each environment. See docs/reference/pipelines.md.

workflow:
  rules:
    - if: $CI_MERGE_REQUEST_LABELS =~ /(^|,)Run weekly(,|$)/
      variables: {FUNCTIONAL_TEST_SCOPE: weekly, FUNCTIONAL_TEST_SINCE: ""}
    - if: $CI_MERGE_REQUEST_LABELS =~ /(^|,)Run nightly(,|$)/
      variables: {FUNCTIONAL_TEST_SCOPE: nightly, FUNCTIONAL_TEST_SINCE: ""}
    - if: $CI_MERGE_REQUEST_LABELS =~ /(^|,)Run tests(,|$)/
      variables: {FUNCTIONAL_TEST_SCOPE: mr, FUNCTIONAL_TEST_SINCE: ""}
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    # The next push must not cancel a scheduled or manual run.
    - if: $FUNCTIONAL_TEST_SCOPE == "" && $CI_PIPELINE_SCHEDULE_DESCRIPTION =~ /weekly/i
      variables: {FUNCTIONAL_TEST_SCOPE: weekly}
      auto_cancel: {on_new_commit: none}
    - if: $FUNCTIONAL_TEST_SCOPE == "" && $CI_PIPELINE_SOURCE == "schedule"
      variables: {FUNCTIONAL_TEST_SCOPE: nightly}
      auto_cancel: {on_new_commit: none}
    - if: $CI_PIPELINE_SOURCE != "push"
      auto_cancel: {on_new_commit: none}
    # Other branches are tested by their merge requests.
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

variables:
  FUNCTIONAL_TEST:
    description: Whether the functional tests run.
    value: "yes"
    options: ["yes", "no"]
  FUNCTIONAL_TEST_SCOPE:
    description: Which tests run. Empty means mr, or nightly in a schedule.
    value: ""
    options: ["", mr, nightly, weekly, pre-release, release]
  FUNCTIONAL_TEST_CASES:
    description: Test cases, separated by commas, or "all".
    value: all
  FUNCTIONAL_TEST_SINCE:
    description: A commit. Only the tests that a change since then can affect will run.
    value: ""
  FUNCTIONAL_TEST_AGAINST:
    description: A commit to compare with, instead of the goldens.
    value: ""
  FUNCTIONAL_TEST_REPEAT:
    description: Repeats for every test. Empty leaves each its own.
    value: ""
  FUNCTIONAL_TEST_TIME_LIMIT:
    description: A time limit for every test, such as 1800 or 2h. Empty leaves each its own.
    value: ""
  FUNCTIONAL_TEST_NAME:
    description: Names the run and its Weights & Biases experiment. Release tests need it.
    value: ""
  FUNCTIONAL_TEST_CLUSTER_A100:
    description: The cluster for A100 tests. Empty means the one in ci-gen.yaml.
    value: ""
  FUNCTIONAL_TEST_CLUSTER_H100:
    description: The cluster for H100 tests. Empty means the one in ci-gen.yaml.
    value: ""

stages: [test, functional]

default:
  image: python:3.12
  interruptible: true

unit-tests:
  stage: test
  script: [make test]

.functional:
  rules:
    - if: $FUNCTIONAL_TEST != "no"

configure:
  extends: .functional
  stage: test
  variables:
    GIT_DEPTH: "0" # --changed-since and --against need the history
  script:
    - python3 -m venv .venv
    - . .venv/bin/activate
    - pip install --quiet .
    - |
      case ",$CI_MERGE_REQUEST_LABELS," in *",Run against base,"*)
        FUNCTIONAL_TEST_AGAINST=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
      esac
      for environment in lts dev; do
        ci-gen generate --environment "$environment" --output-path "results/$environment.yml" \
          --scope "${FUNCTIONAL_TEST_SCOPE:-mr}" --test-cases "$FUNCTIONAL_TEST_CASES" \
          --changed-since "$FUNCTIONAL_TEST_SINCE" --against "$FUNCTIONAL_TEST_AGAINST" \
          --n-repeat "$FUNCTIONAL_TEST_REPEAT" --time-limit "$FUNCTIONAL_TEST_TIME_LIMIT" \
          --run-name "$FUNCTIONAL_TEST_NAME" --wandb-experiment "$FUNCTIONAL_TEST_NAME" \
          --a100-cluster "$FUNCTIONAL_TEST_CLUSTER_A100" --h100-cluster "$FUNCTIONAL_TEST_CLUSTER_H100"
      done
  artifacts:
    # Nothing else: GitLab's 5 MB limit on a generated pipeline counts this job's whole archive.
    paths: [results/lts.yml, results/dev.yml]

.trigger:
  extends: .functional
  stage: functional
  inherit:
    default: false
  variables:
    PARENT_PIPELINE_ID: $CI_PIPELINE_ID
    CI_GEN_PIPELINE_SOURCE: $CI_PIPELINE_SOURCE

functional:lts:
  extends: .trigger
  trigger:
    include: [{artifact: results/lts.yml, job: configure}]
    strategy: depend
    forward: {pipeline_variables: true}

functional:dev:
  extends: .trigger
  trigger:
    include: [{artifact: results/dev.yml, job: configure}]
    strategy: depend
    forward: {pipeline_variables: true}
