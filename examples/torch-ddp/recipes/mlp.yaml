spec:
  model: mlp
  # torchrun takes the node count, the node's rank and the rendezvous address from the environment.
  command: torchrun --nproc-per-node 1 train.py
  nodes: 2
  gpus: 0

products:
  - {environment: [dev], scope: [mr], platforms: [cpu], time_limit: [10m], test_case: [ddp]}
  - {environment: [dev], scope: [nightly], platforms: [cpu], time_limit: [10m], test_case: [accumulation], nodes: [1]}
