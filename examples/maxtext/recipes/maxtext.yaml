spec:
  model: maxtext
  command: python3 -m maxtext.trainers.pre_train.train src/maxtext/configs/base.yml
products:
  - test_case: llama2_7b
    environment: [stable, nightly_libtpu]
    scope: nightly
    platforms: v6e_256
    launch: [plain, pathways]
