# Runs ci-gen's tests in a child pipeline. A schedule or a manual run can set these variables.
# Written by 'ci-gen init' @version@. It is yours to edit.
variables:
  FUNCTIONAL_TEST: {value: "yes", options: ["yes", "no"], description: Whether the tests run.}
  FUNCTIONAL_TEST_SCOPE: {value: "", description: "Which tests run. Empty means mr, or nightly in a schedule."}
  FUNCTIONAL_TEST_CASES: {value: all, description: 'Test cases, separated by commas, or "all".'}
  FUNCTIONAL_TEST_SINCE: {value: "", description: Only tests that a change since this commit can affect.}
  FUNCTIONAL_TEST_AGAINST: {value: "", description: Compare with this commit instead of the goldens.}
  FUNCTIONAL_TEST_REPEAT: {value: "", description: Repeats for every test.}
  FUNCTIONAL_TEST_TIME_LIMIT: {value: "", description: A time limit for every test.}
  FUNCTIONAL_TEST_NAME: {value: "", description: Names the run. Release tests need it.}
  @cluster_variables@

.ci-gen-parent:
  stage: @stage@
  rules:
    - if: $FUNCTIONAL_TEST == "no"
      when: never
    - if: $CI_MERGE_REQUEST_LABELS =~ /(^|,)Run weekly(,|$)/
      variables: {FUNCTIONAL_TEST_SCOPE: weekly, FUNCTIONAL_TEST_SINCE: ""}
    - if: $CI_MERGE_REQUEST_LABELS =~ /(^|,)Run nightly(,|$)/
      variables: {FUNCTIONAL_TEST_SCOPE: nightly, FUNCTIONAL_TEST_SINCE: ""}
    - if: $CI_MERGE_REQUEST_LABELS =~ /(^|,)Run tests(,|$)/
      variables: {FUNCTIONAL_TEST_SCOPE: mr, FUNCTIONAL_TEST_SINCE: ""}
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    # A job that cannot be interrupted keeps the next push from cancelling a scheduled or manual run.
    - if: $FUNCTIONAL_TEST_SCOPE == "" && $CI_PIPELINE_SCHEDULE_DESCRIPTION =~ /weekly/i
      variables: {FUNCTIONAL_TEST_SCOPE: weekly}
      interruptible: false
    - if: $FUNCTIONAL_TEST_SCOPE == "" && $CI_PIPELINE_SOURCE == "schedule"
      variables: {FUNCTIONAL_TEST_SCOPE: nightly}
      interruptible: false
    - if: $CI_PIPELINE_SOURCE != "push"
      interruptible: false
    # Other branches are tested by their merge requests.
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

ci-gen-configure:
  extends: .ci-gen-parent
  @runner@
  variables:
    GIT_DEPTH: "0" # --changed-since and --against need the history
  script:
    # This job reads ci-gen.yaml, so it needs its own copy of the 'install' lines there.
    - |
      @set_up@
    - |
      if git rev-parse --is-shallow-repository | grep -q true; then git fetch --quiet --unshallow; fi
      case ",$CI_MERGE_REQUEST_LABELS," in *",Run against base,"*)
        FUNCTIONAL_TEST_AGAINST=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
      esac
    - >-
      ci-gen generate --output-path @child_in_project@
      --scope "${FUNCTIONAL_TEST_SCOPE:-mr}" --test-cases "$FUNCTIONAL_TEST_CASES"
      --changed-since "$FUNCTIONAL_TEST_SINCE" --against "$FUNCTIONAL_TEST_AGAINST"
      --n-repeat "$FUNCTIONAL_TEST_REPEAT" --time-limit "$FUNCTIONAL_TEST_TIME_LIMIT"
      @further_options@
  artifacts:
    # Nothing else: GitLab's 5 MB limit on a generated pipeline counts this job's whole archive.
    paths:
      - @child@

ci-gen-tests:
  extends: .ci-gen-parent
  needs: [ci-gen-configure]
  inherit:
    default: false
  variables:
    PARENT_PIPELINE_ID: $CI_PIPELINE_ID
    CI_GEN_PIPELINE_SOURCE: $CI_PIPELINE_SOURCE
  trigger:
    include:
      - artifact: @child@
        job: ci-gen-configure
    strategy: depend
    forward: {pipeline_variables: true} # such as a schedule's own secrets
