# Tests that Transformer Engine's own scripts run.
spec:
  model: te
  command: bash "$TE_PATH/qa/{test_case}/test.sh"
  environment: dev
  platforms: [dgx_a100, dgx_h100]
products:
  - {test_case: L0_pytorch_unittest, scope: L0, gpus: 1}
  - {test_case: L1_cpp_distributed, scope: L1, gpus: 4, requires: gpus >= 4}
  - {test_case: L1_pytorch_mcore_fsdp_integration, scope: L1, gpus: 8, requires: mxfp8}
