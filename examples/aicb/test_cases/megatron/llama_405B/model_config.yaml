extends: megatron
MODEL_ARGS:
  -m: 405
  --tensor_model_parallel_size: 8
  --sp: true
  --seq_length: 8192
