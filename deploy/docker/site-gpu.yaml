# Give this after site.yaml, for an NVIDIA GPU.
services:
  site:
    shm_size: 1g  # several GPUs exchange gradients through it
    image: fedct:cuda
    build: { target: cuda }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
