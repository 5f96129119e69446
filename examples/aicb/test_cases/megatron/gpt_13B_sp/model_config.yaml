extends: megatron
MODEL_ARGS:
  -m: 13
  --tensor_model_parallel_size: 2
  --sp: true
