MODEL_ARGS:
  --lr: 0.05
  --train-iters: 30

METRICS: [lm loss]

LIGHTWEIGHT: # for --enable-lightweight-mode
  MODEL_ARGS: {--train-iters: 4}
