extends: aicb
MODEL_ARGS:
  --iter_num: 100
  --test_comm: all_reduce
  --model_name: all_reduce
