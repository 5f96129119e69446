extends: gpt
FLAG_SETS:
  paxml:
    flags:
      fdl_config: paxml.tasks.lm.params.nvidia.NVIDIA1_3B
  fiddle:
    flags:
      PERCORE_BATCH_SIZE: 4
