extends: tinylm-recipe
spec:
  model: bert

products:
  - environment: [lts, dev]
    scope: [mr, nightly, weekly]
    platforms: [dgx_a100, dgx_h100]
    test_case: [tiny]
    n_repeat: [2]
    exclude:
      - {scope: mr, platforms: dgx_h100}
