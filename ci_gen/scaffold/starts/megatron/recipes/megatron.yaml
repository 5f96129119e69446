spec:
  model: megatron
  command: torchrun pretrain_gpt.py # from a Megatron-LM checkout
  gpus: 1

products: # one job for each combination
  - {test_case: [tiny, tiny_resume], environment: [dev], scope: [mr], platforms: [@platform@]}
