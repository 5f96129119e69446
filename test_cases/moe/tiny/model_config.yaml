extends: tinylm
MODEL_ARGS:
  --num-experts: 4
