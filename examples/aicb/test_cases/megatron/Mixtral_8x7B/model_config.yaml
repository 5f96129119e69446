extends: megatron
MODEL_ARGS:
  -m: moe
  --tensor_model_parallel_size: 2
  --sp: true
  --ep: 4
  --num_experts: 16
  --topk: 4
