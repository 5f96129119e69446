spec:
  command: python examples/tinylm/train.py
  nodes: 1
  gpus: 8
  paths: [examples/tinylm/**]
