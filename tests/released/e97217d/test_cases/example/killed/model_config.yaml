MODEL_ARGS:
  --lr: 0.05
  --train-iters: 5

METRICS: [lm loss]
BEFORE_SCRIPT: sleep ${NAP:-0}
