- id: ci-gen-lint
  name: ci-gen lint
  description: Checks ci-gen's config, recipes, test cases and goldens.
  entry: ci-gen lint
  language: python
  pass_filenames: false
  always_run: true
