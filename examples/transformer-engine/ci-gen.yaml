scopes:
  L0: {n_repeat: 1, time_limit: 3h}
  L1: {n_repeat: 1, time_limit: 90m}

environments:
  dev:
    image: nvcr.io/nvidia/pytorch:25.06-py3
    env:
      TE_PATH: ${TE_PATH:-/opt/transformerengine}
      MCORE_PATH: ${MCORE_PATH:-/opt/Megatron-LM} # its scripts clone into a folder of that name

platforms:
  dgx_a100: {cluster: a100, accelerator: a100}
  dgx_h100: {cluster: h100, accelerator: h100}

clusters:
  a100: &slurm
    type: slurm
    partition: a100
    container: pyxis
    mounts: ["/shared/TransformerEngine:/opt/transformerengine"]
    srun_args: [--container-writable]
  h100: {<<: *slurm, partition: h100}
