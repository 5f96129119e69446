extends: te

ENV_VARS:
  INPUTS: ${TE_PATH}/qa/L1_pytorch_mcore_integration
  NVTE_TORCH_COMPILE: 0
  NVTE_ALLOW_NONDETERMINISTIC_ALGO: 0
  NVTE_FLASH_ATTN: 1
  NVTE_FWD_LAYERNORM_SM_MARGIN: 0
  NVTE_BWD_LAYERNORM_SM_MARGIN: 0
  CUDA_DEVICE_MAX_CONNECTIONS: 1
  NVTE_BIAS_GELU_NVFUSION: 0
  NVTE_BIAS_DROPOUT_FUSION: 0

MODEL_ARGS:
  --tensor-model-parallel-size: 1
  --pipeline-model-parallel-size: 1
  --use-cpu-initialization: true
  --num-layers: 2
  --hidden-size: 128
  --num-attention-heads: 8
  --seq-length: 128
  --max-position-embeddings: 128
  --micro-batch-size: 1
  --global-batch-size: 8
  --train-iters: 10
  --eval-iters: 10
  --lr: 1e-4
  --mock-data: true
  --vocab-file: ${INPUTS}/vocab.json
  --merge-file: ${INPUTS}/merges.txt
  --transformer-impl: transformer_engine

WHEN:
  - if: compute_capability >= 8.9
    MODEL_ARGS:
      --fp8-format: hybrid

STEPS:
  checkout:
    ROLE: setup
    COMMAND: |
      [[ -d $MCORE_PATH ]] ||
        git clone --depth 1 --branch core_r0.12.0 https://github.com/NVIDIA/Megatron-LM.git "$MCORE_PATH"
  tokenizer:
    ROLE: setup
    COMMAND: |
      mkdir -p "$INPUTS"
      {
        printf '{"<|endoftext|>": 0'
        for token in {1..4095}; do printf ', "%d": %d' "$token" "$token"; done
        printf '}'
      } >"$INPUTS/vocab.json"
      echo '#version: 0.2' >"$INPUTS/merges.txt"
