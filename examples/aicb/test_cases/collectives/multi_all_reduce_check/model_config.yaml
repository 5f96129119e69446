extends: aicb
MODEL_ARGS:
  --iter_num: 100
  --test_comm: all_reduce
  --model_name: multi_all_reduce
  --multi_all_reduce_enable: 1
