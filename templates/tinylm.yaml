TEST_TYPE: regular
MODEL_ARGS:
  --train-iters: 50
  --lr: 0.01
  --tensorboard-dir: ${TENSORBOARD_PATH}
  --save: ${CHECKPOINT_SAVE_PATH}
  --load: ${CHECKPOINT_LOAD_PATH}
CHECKS:
  # Another CPU or BLAS may round the last digits differently.
  lm loss: {rel_tol: 1e-5}
