# What GPT and Grok share.
DETERMINISTIC: false
METRICS: [step-time]
METRIC_SOURCE: {format: paxml}
CHECKS:
  step-time: {warmup: 10}

ENV_VARS:
  WORKSPACE: /opt/paxml/workspace
  COMBINE_THRESHOLD: 301989888
  PER_GPU_COMBINE_THRESHOLD: {compute: COMBINE_THRESHOLD // (nodes * gpus)}

FLAG_SETS:
  paxml:
    style: --key=value
    flags:
      num_hosts: ${SLURM_NTASKS}
      server_addr: ${MASTER_ADDR}:12345
      host_idx: ${SLURM_PROCID}
      job_log_dir: ${WORKSPACE}/
      tfds_data_dir: /opt/dataset
      enable_checkpoint_saving: False
      multiprocess_gpu:
      alsologtostderr:
  fiddle:
    style: --fdl.KEY=value
    sort: true
    flags:
      FPROP_DTYPE: '"bfloat16"'
      MAX_STEPS: 20
      USE_FP8: 1
      USE_REPEATED_LAYER: False
  xla:
    style: --key=value
    into: XLA_FLAGS
    sort: true
    flags:
      xla_gpu_all_gather_combine_threshold_bytes: ${COMBINE_THRESHOLD}
      xla_gpu_all_reduce_combine_threshold_bytes: ${COMBINE_THRESHOLD}
      xla_gpu_reduce_scatter_combine_threshold_bytes: ${PER_GPU_COMBINE_THRESHOLD}
      xla_dump_hlo_pass_re: .*
      xla_gpu_enable_highest_priority_async_stream: true
      xla_gpu_enable_triton_gemm: false
      xla_gpu_enable_triton_softmax_fusion: false
      xla_gpu_graph_level: 0
      xla_gpu_simplify_all_fp_conversions:

STEPS:
  nccl:
    ROLE: gate
    COMMAND: all_reduce_perf_mpi --minbytes 32M --maxbytes 32M --ngpus 1
    EXPECT_LOG: Avg bus bandwidth
  workspace:
    # One task of each node points the container's workspace at this job's shared folder.
    ROLE: setup
    COMMAND: ((CI_GEN_TASK % TASKS_PER_NODE)) || ln -sfnT "$WORKSPACE_PATH" "$WORKSPACE"
  profile:
    FIRST_TASK_WRAPPER: >-
      nsys profile -s none -o "$WORKSPACE/nsys_profile_profile" --force-overwrite true
      --cuda-graph-trace=node
    FLAG_SETS:
      xla:
        flags:
          xla_gpu_enable_latency_hiding_scheduler: false
          xla_gpu_disable_async_collectives: ALLREDUCE,ALLGATHER,REDUCESCATTER,COLLECTIVEBROADCAST,ALLTOALL,COLLECTIVEPERMUTE
  convert:
    FIRST_TASK_ONLY: true
    COMMAND: >-
      python /opt/jax/jax/tools/pgo_nsys_converter.py --profile_path "$WORKSPACE/nsys_profile_profile.nsys-rep"
      --post_process --pgle_output_path "$WORKSPACE/pgle_output_profile.pbtxt"
  perf:
    EXPECT_LOG: "[PAX STATUS]: E2E time"
    FLAG_SETS:
      xla:
        flags:
          xla_gpu_enable_latency_hiding_scheduler: true
          xla_gpu_pgle_profile_file_or_directory_path: ${WORKSPACE}/pgle_output_profile.pbtxt
          xla_gpu_use_memcpy_local_p2p: false
