spec:
  model: lightning
  command: python3 @test_cases@/lightning/train.py fit # put your own script here

products: # one job for each combination
  - {test_case: [tiny, tiny_resume], environment: [dev], scope: [mr], platforms: [@platform@]}
