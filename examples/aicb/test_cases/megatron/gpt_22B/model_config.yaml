extends: megatron
MODEL_ARGS:
  -m: 22
  --tensor_model_parallel_size: 8
  --sp: true
