extends: deepspeed
MODEL_ARGS:
  --zero_stage: 2
  -m: 7
