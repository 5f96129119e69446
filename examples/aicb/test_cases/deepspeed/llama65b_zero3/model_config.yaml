extends: deepspeed
MODEL_ARGS:
  --zero_stage: 3
  -m: 65
  --reduce_bucket_size: 1000000000
  --allgather_bucket_size: 500000000
  --param_persistence_threshold: 1000000
