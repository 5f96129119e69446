extends: gpt
ENV_VARS:
  VOCAB_PATH: /opt/dataset/sentencepiece.model # its module loads one on import, even for synthetic data
FLAG_SETS:
  paxml:
    flags:
      fdl_config: paxml.contrib.gpu.scripts_gpu.configs.Synthetic126M
  fiddle:
    flags:
      PERCORE_BATCH_SIZE: 4
