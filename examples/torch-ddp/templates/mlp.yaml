ENV_VARS:
  OMP_NUM_THREADS: 1
MODEL_ARGS:
  --train-iters: 20
  --lr: 0.05
  --metrics-file: ${OUTPUT_PATH}/metrics.jsonl
METRICS: [loss]
CHECKS:
  # Another CPU may round the last digits differently.
  loss: {rel_tol: 1e-6}
