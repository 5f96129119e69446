spec:
  environment: dev
  scope: nightly
  platforms: dgx_h100
  nodes: 2
  gpus: 8
