DETERMINISTIC: false
METRICS: [loss, seconds]
METRIC_SOURCE: {format: maxtext}

ENV_VARS:
  ENABLE_PATHWAYS_PERSISTENCE: 1
  ENABLE_PJRT_COMPATIBILITY: true

MODEL_ARGS:
  model_name: llama2-7b
  steps: 20
  dataset_type: synthetic
  base_output_directory: gs://b/out
  run_name: ci-llama2-7b
  enable_checkpointing: False # or the next job under this name would resume, and have no step left

FLAG_SETS:
  xla:
    style: --key=value
    # The cluster hands these to libtpu, or under Pathways to the proxy server.
    into: CLUSTER_OPTIONS.xla_flags
    flags:
      xla_tpu_scoped_vmem_limit_kib: 98304
      xla_enable_async_all_gather: true

CLUSTER_OPTIONS:
  num_slices: 2

WHEN:
  - if: launch == 'pathways'
    MODEL_ARGS:
      enable_single_controller: True
    CLUSTER_OPTIONS:
      pathways: true
      pathways_gcs_location: gs://b/out
  - if: environment == 'nightly_libtpu'
    CLUSTER_OPTIONS:
      libtpu: nightly
