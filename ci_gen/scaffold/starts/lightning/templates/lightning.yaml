# For a script that uses LightningCLI. Test cases extend this file.
TRAIN_STEPS: 20

MODEL_ARGS:
  --seed_everything: 1
  --trainer.max_steps: $TRAIN_STEPS
  --trainer.max_epochs: -1
  # Lightning resumes at an epoch's first batch, so a resume test ends an epoch at its checkpoint.
  # This counts batches, not steps. With accumulate_grad_batches N, set it to N times RESUME_STEP
  # in the resume test: 40 for N = 4, since RESUME_STEP is half of TRAIN_STEPS.
  --trainer.limit_train_batches: ${RESUME_STEP:-1.0}
  --trainer.log_every_n_steps: 1
  --trainer.default_root_dir: $OUTPUT_PATH # the logger writes there
  --trainer.callbacks+: ModelCheckpoint
  --trainer.callbacks.dirpath: $CHECKPOINT_SAVE_PATH
  --trainer.callbacks.every_n_train_steps: ${RESUME_STEP:-$TRAIN_STEPS}
  --trainer.callbacks.save_top_k: -1

RESUME_ARGS:
  --ckpt_path: $RESUME_CHECKPOINT

METRICS: [train_loss] # as your module names it in self.log
