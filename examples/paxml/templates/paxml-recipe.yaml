spec:
  command: python3 -u -m paxml.main
  gpus: 8
  tasks_per_node: 8
  environment: dev
  scope: nightly
  platforms: dgx_h100
