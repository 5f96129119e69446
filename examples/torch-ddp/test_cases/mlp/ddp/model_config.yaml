extends: mlp
