extends: megatron
MODEL_ARGS:
  -m: 175
  --tensor_model_parallel_size: 8
  --pipeline_model_parallel: 2
