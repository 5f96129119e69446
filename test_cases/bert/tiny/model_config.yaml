extends: tinylm
MODEL_ARGS:
  --objective: masked
