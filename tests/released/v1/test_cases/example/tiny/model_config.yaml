MODEL_ARGS:
  --lr: 0.06
  --train-iters: 8

METRICS: [lm loss]
