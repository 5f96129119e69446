extends: tinylm
TEST_TYPE: ckpt-resume
MODEL_ARGS:
  --save-interval: 25
