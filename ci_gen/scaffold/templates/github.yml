# Runs ci-gen's tests. Make "ci-gen gate" a required check: it is red unless every planned job passed.
# Written by 'ci-gen init' @version@. It is yours to edit.
name: ci-gen

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
  merge_group:
  schedule:
    - cron: "17 2 * * 1-6" # nightly
    - cron: "17 2 * * 0" # weekly; SCOPE below names this line
  workflow_dispatch:
    inputs:
      scope: {description: Which tests run, default: mr}
      test_cases: {description: "Test cases, separated by commas", default: all}
      against: {description: "A commit to compare with instead of the goldens, such as origin/main"}
      n_repeat: {description: Repeats for every test}
      time_limit: {description: A time limit for every test}
      cluster: {description: Another cluster for every test}
      run_name: {description: Names the run; release tests need it}

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: @runs_on@
    timeout-minutes: 20
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      count: ${{ steps.plan.outputs.count }}
      set_up: ${{ steps.plan.outputs.set_up }}
      report: ${{ steps.plan.outputs.report }}
      results: ${{ steps.plan.outputs.results }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
          fetch-depth: 0 # --changed-since and --against need the history
          lfs: @lfs@
      - id: plan
        name: Plan
        env:
          SCOPE: >-
            ${{ inputs.scope
            || github.event.schedule == '17 2 * * 0' && 'weekly'
            || github.event_name == 'schedule' && 'nightly'
            || contains(github.event.pull_request.labels.*.name, 'Run weekly') && 'weekly'
            || contains(github.event.pull_request.labels.*.name, 'Run nightly') && 'nightly'
            || 'mr' }}
          # A pull request is tested as a merge into its base. The event's own base.sha can be older than that.
          SINCE: >-
            ${{ vars.CI_GEN_CHANGED_ONLY == 'true'
            && !contains(github.event.pull_request.labels.*.name, 'Run tests')
            && github.event_name == 'pull_request' && 'HEAD^1' || '' }}
          AGAINST: >-
            ${{ inputs.against
            || (vars.CI_GEN_AGAINST_BASE == 'true' || contains(github.event.pull_request.labels.*.name, 'Run against base'))
            && (github.event_name == 'pull_request' && 'HEAD^1' || github.event.merge_group.base_sha) || '' }}
          TEST_CASES: ${{ inputs.test_cases }}
          N_REPEAT: ${{ inputs.n_repeat }}
          TIME_LIMIT: ${{ inputs.time_limit }}
          CLUSTER: ${{ inputs.cluster || vars.CI_GEN_CLUSTER }}
          RUN_NAME: ${{ inputs.run_name }}
        run: |
          # This job reads ci-gen.yaml, so it needs its own copy of the 'install' lines there.
          @set_up@
          [ "$SCOPE" = mr ] || SINCE=
          ci-gen generate --to github --step-outputs "$GITHUB_OUTPUT" \
            --scope "$SCOPE" --test-cases "$TEST_CASES" --changed-since "$SINCE" --against "$AGAINST" \
            --n-repeat "$N_REPEAT" --time-limit "$TIME_LIMIT" --cluster "$CLUSTER" \
            --run-name "$RUN_NAME"@wandb_option@

  test:
    name: ${{ matrix.name }}
    needs: plan
    if: needs.plan.outputs.count != '0' # GitHub fails an empty matrix
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runs_on }}
    timeout-minutes: ${{ matrix.timeout_minutes }}
    continue-on-error: ${{ matrix.allow_failure }}
    env:
      SET_UP: ${{ needs.plan.outputs.set_up }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
          fetch-depth: ${{ matrix.fetch_depth }}
          submodules: ${{ matrix.submodules }}
          lfs: ${{ matrix.lfs }}
      - id: launch
        name: Launch
        continue-on-error: ${{ matrix.allow_failure }}
        env:
          LAUNCH: ${{ matrix.launch }}
          MINUTES: ${{ matrix.launch_minutes }} # a step's own timeout ends at 360
        run: |
          eval "$SET_UP"
          # On a cancel, only the step's own process gets the signal.
          eval "exec timeout --foreground ${MINUTES:-0}m ${LAUNCH:?}"
      - name: Cancel what is still on the cluster
        if: always() && steps.launch.outcome != 'success' && steps.launch.outcome != 'skipped'
        env:
          CANCEL: ${{ matrix.cancel }}
        run: |
          set +e
          eval "$SET_UP"
          eval "$CANCEL"
      - name: Rename files that would abort the upload
        if: always()
        env:
          FOLDER: ${{ matrix.folder }}
        run: |
          # The upload would follow a link that a killed job has left.
          find "./$FOLDER" -type l -exec bash -c '[[ $(realpath "$1") == "$(realpath "$0")"/* ]] || rm "$1"' "./$FOLDER" {} \; || true
          refused=$'[":<>|*?\r\n]'
          while IFS= read -r -d '' path; do
            name=${path##*/}
            mv -v --no-target-directory --backup=numbered "$path" "${path%/*}/${name//$refused/_}"
          done < <(find "./$FOLDER" -depth -name "*$refused*" -print0)
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          # Of two attempts under one name, the gate could be given the earlier.
          name: ${{ matrix.artifact }}${{ github.run_attempt > 1 && format('@{0}', github.run_attempt) || '' }}
          path: ${{ matrix.folder }}

  gate:
    name: ci-gen gate
    needs: [plan, test]
    if: always() # a required check that is skipped counts as passed
    runs-on: @runs_on@
    timeout-minutes: 20
    permissions:
      contents: @contents@ # 'history: {branch: ...}' in ci-gen.yaml needs write
      pull-requests: write # for the comment
    steps:
      - name: Require a plan
        env:
          PLAN: ${{ needs.plan.result }}
        run: |
          [ "$PLAN" = success ] || { echo "The plan job ended as '$PLAN', so nothing was tested."; exit 1; }
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
          fetch-depth: 0 # to show what a pull request does to its tests
          lfs: @lfs@
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ci-gen-*
          path: ${{ needs.plan.outputs.results }}
      - id: report
        name: Report
        env:
          SET_UP: ${{ needs.plan.outputs.set_up }}
          REPORT: ${{ needs.plan.outputs.report }}
          GITHUB_TOKEN: ${{ github.token }}
          CI_GEN_HISTORY_TOKEN: ${{ github.token }}
          CI_GEN_WEBHOOK_URL: ${{ secrets.CI_GEN_WEBHOOK_URL }}
        run: |
          eval "$SET_UP"
          eval "${REPORT:?}"
      - name: Require the test jobs
        if: needs.plan.outputs.count != '0'
        env:
          TESTS: ${{ needs.test.result }}
        run: |
          [ "$TESTS" = success ] || { echo "The test jobs ended as '$TESTS'."; exit 1; }
      - if: always() && steps.report.outcome != 'skipped'
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: report
          path: |
            ${{ needs.plan.outputs.results }}/report.html
            ${{ needs.plan.outputs.results }}/junit.xml
          overwrite: true
