extends: aicb
MODEL_ARGS:
  --epoch_num: 10
  # Without this, the script computes a global batch of zero.
  --world_size: {compute: nodes * gpus}
WHEN:
  - {if: aiob, MODEL_ARGS: {--aiob_enable: true}}
