# For Megatron-LM's pretrain_gpt.py: a tiny GPT on made-up data. Test cases extend this file.
TRAIN_STEPS: 20

ENV_VARS: # what --deterministic-mode asks for
  NCCL_ALGO: Ring
  NVTE_ALLOW_NONDETERMINISTIC_ALGO: 0
  CUBLAS_WORKSPACE_CONFIG: :4096:8
  CUDA_DEVICE_MAX_CONNECTIONS: 1

MODEL_ARGS:
  --num-layers: 2
  --hidden-size: 128
  --num-attention-heads: 4
  --seq-length: 128
  --max-position-embeddings: 128
  --micro-batch-size: 2
  --global-batch-size: 16
  --lr: 1e-3
  --bf16: true
  --deterministic-mode: true
  --mock-data: true
  --tokenizer-type: NullTokenizer
  --vocab-size: 1024
  --train-iters: $TRAIN_STEPS
  --eval-interval: $TRAIN_STEPS
  --eval-iters: 1
  --log-interval: 1
  --log-num-zeros-in-grad: true
  --tensorboard-dir: $TENSORBOARD_PATH
  --save: $CHECKPOINT_SAVE_PATH
  --load: $CHECKPOINT_LOAD_PATH
  --save-interval: ${RESUME_STEP:-$TRAIN_STEPS}

METRICS: [lm loss, num-zeros]
