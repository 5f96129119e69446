extends: common
FLAG_SETS:
  fiddle:
    flags:
      CHECKPOINT_POLICY: '"save_iteration_input"'
      COMBINE_QKV: False
      DIMS_PER_HEAD: 128
      HIDDEN_DIMS: 32768
      MAX_SEQ_LEN: 8192
      MODEL_DIMS: 6144
      NUM_EXPERTS: 8
      NUM_GPUS: {compute: nodes * gpus}
      NUM_GROUPS: {compute: nodes * gpus}
      NUM_HEADS: 48
      NUM_KV_HEADS: 8
      NUM_LAYERS: 64
      USE_EXPERT_PARALLEL: True
      USE_TE_DPA: True
      VOCAB_SIZE: 131072
  xla:
    flags:
      xla_disable_hlo_passes: rematerialization
      xla_gpu_enable_all_gather_combine_by_dim: false
      xla_gpu_enable_pipelined_all_gather: true
      xla_gpu_enable_pipelined_all_reduce: true
      xla_gpu_enable_pipelined_reduce_scatter: true
      xla_gpu_enable_reduce_scatter_combine_by_dim: false
      xla_gpu_enable_while_loop_double_buffering: true
      xla_gpu_run_post_layout_collective_pipeliner: false
      xla_gpu_simplify_all_fp_conversions: {remove: true}
