spec:
  model: te
  command: python3 -m torch.distributed.launch --use_env --nnodes=1 --nproc_per_node=1 "$MCORE_PATH/pretrain_gpt.py"
  gpus: 1
products:
  - {test_case: L1_pytorch_mcore_integration, scope: L1, environment: dev, platforms: [dgx_a100, dgx_h100]}
