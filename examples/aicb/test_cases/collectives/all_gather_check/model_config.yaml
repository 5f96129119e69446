extends: aicb
MODEL_ARGS:
  --iter_num: 100
  --test_comm: all_gather
  --model_name: all_gather
