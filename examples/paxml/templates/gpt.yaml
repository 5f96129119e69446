extends: common
FLAG_SETS:
  fiddle:
    flags:
      CHECKPOINT_POLICY: '"save_nothing"'
      DCN_MESH_SHAPE: [1, 1, 1]
      ICI_MESH_SHAPE: [1, 8, 1]
