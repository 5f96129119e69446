extends: aicb-recipe
spec:
  model: megatron
  command: bash scripts/megatron_gpt.sh "$@" 2>&1 | tee "results/node-$RANK.txt"
products:
  - test_case: [llama_7B, gpt_13B_sp, gpt_22B, gpt_175B, gpt_175B_tp, Mixtral_8x7B]
    products: &with_and_without_aiob
      - {aiob: false, suites: megatron}
      - {aiob: true, suites: aiob}
  - test_case: llama_405B
    nodes: 16  # the script sets 8-way tensor and 16-way pipeline parallelism
    products: *with_and_without_aiob
