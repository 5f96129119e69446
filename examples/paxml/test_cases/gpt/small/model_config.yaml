extends: gpt
FLAG_SETS:
  paxml:
    flags:
      fdl_config: paxml.contrib.gpu.scripts_gpu.configs.Synthetic126M
  fiddle:
    flags:
      PERCORE_BATCH_SIZE: 4
