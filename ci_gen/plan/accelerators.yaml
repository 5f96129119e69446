# A project adds to this table, or changes an entry, under `accelerators` in ci-gen.yaml.
# GPU features follow Transformer Engine's gates on the compute capability.
v100: {smi_name: V100, compute_capability: 7.0}
t4: {smi_name: T4, compute_capability: 7.5}
a100: {smi_name: A100, compute_capability: 8.0, features: [bf16]}
l4: {smi_name: L4, compute_capability: 8.9, features: [bf16, fp8]}
l40s: {smi_name: L40S, compute_capability: 8.9, features: [bf16, fp8]}
h100: {smi_name: H100, compute_capability: 9.0, features: [bf16, fp8, fp8_block_scaling]}
h200: {smi_name: H200, compute_capability: 9.0, features: [bf16, fp8, fp8_block_scaling]}
b200: {smi_name: B200, compute_capability: 10.0, features: [bf16, fp8, fp8_block_scaling, mxfp8, nvfp4]}
gb200: {smi_name: GB200, compute_capability: 10.0, features: [bf16, fp8, fp8_block_scaling, mxfp8, nvfp4]}
# A TPU's FP8 is not Transformer Engine's, so none of them has the feature.
v5e: {features: [bf16, tpu]}
v5p: {features: [bf16, tpu]}
v6e: {features: [bf16, tpu]}
