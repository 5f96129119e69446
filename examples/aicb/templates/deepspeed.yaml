extends: aicb
MODEL_ARGS:
  --epoch_num: 10
WHEN:
  - {if: aiob, MODEL_ARGS: {--aiob_enable: true}}
