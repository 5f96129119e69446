TEST_TYPE: smoke

ENV_VARS:
  XML_LOG_DIR: ${OUTPUT_PATH}

STEPS:
  install:
    # Without this, the tests would import the image's own Transformer Engine.
    # It is built from a copy, since all jobs share the checkout.
    ROLE: setup
    COMMAND: |
      cp -R "$TE_PATH" "$WORKSPACE_PATH/te"
      pip3 install --no-build-isolation "$WORKSPACE_PATH/te"
  train: {}
