extends: grok
FLAG_SETS:
  paxml:
    flags:
      fdl_config: paxml.tasks.lm.params.nvidia.Grok_Proxy
  fiddle:
    flags:
      DCN_MESH_SHAPE: [1, 8, 1, 1]
      ICI_MESH_SHAPE: [1, 1, 8, 1]
      NUM_MICROBATCHES: 1
      NUM_STAGES: 1
      PERCORE_BATCH_SIZE: 1.0
