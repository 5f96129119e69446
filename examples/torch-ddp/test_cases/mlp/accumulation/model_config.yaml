extends: mlp
SAME_AS: {test_case: ddp}
