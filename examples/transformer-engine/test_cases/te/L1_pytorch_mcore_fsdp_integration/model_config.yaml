extends: te
ENV_VARS:
  CUDA_DEVICE_MAX_CONNECTIONS: {remove: true}
