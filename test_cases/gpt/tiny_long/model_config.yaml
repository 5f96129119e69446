extends: tinylm
MODEL_ARGS:
  --train-iters: 300
