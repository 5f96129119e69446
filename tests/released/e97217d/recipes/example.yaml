spec:
  model: example
  command: python3 test_cases/example/train.py # your training command; ci-gen adds the test case's MODEL_ARGS
  nodes: 1
  gpus: 0

products: # one job for each combination
  - test_case: [tiny, changed, refused, killed]
    environment: [dev]
    scope: [mr, nightly, weekly]
    platforms: [cpu]
    n_repeat: [1]
    time_limit: [10m] # for all repeats
