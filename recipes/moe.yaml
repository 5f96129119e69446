extends: tinylm-recipe
spec:
  model: moe

products:
  - test_case: [tiny]
    products:
      - environment: [dev]
        scope: [mr]
        platforms: [dgx_h100]
        n_repeat: [2]
      - environment: [lts, dev]
        scope: [nightly, weekly]
        platforms: [dgx_a100, dgx_h100]
