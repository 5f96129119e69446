include:
  - local: .gitlab/ci-gen.yml
