MODEL_ARGS:
  --lr: 0.06
  --train-iters: 5

METRICS: [lm loss]
