spec: {model: example, command: bash train.sh}
products: [{test_case: [tiny, changed], environment: dev, scope: mr, platforms: cpu}]
