extends: aicb-recipe
spec:
  model: deepspeed
  command: bash scripts/deepspeed_llama.sh "$@" 2>&1 | tee "results/node-$RANK.txt"
products:
  - test_case: [llama7b_zero2, llama65b_zero3]
    products:
      - {aiob: false, suites: deepspeed}
      - {aiob: true, suites: aiob}
