extends: aicb-recipe
spec:
  model: collectives
  command: bash scripts/coll_comm_check.sh "$@" 2>&1 | tee "results/node-$RANK.txt"
products:
  - test_case: [all_reduce_check, all_gather_check, multi_all_reduce_check]
    suites: coll_comm_check
