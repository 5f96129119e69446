extends: megatron
MODEL_ARGS:
  -m: 7
  --tensor_model_parallel_size: 1
  --seq_length: 4096
