"""NCCL, the backend for NVIDIA GPUs."""

from rankle.knowledge.framework import Framework

FRAMEWORK = Framework(
    agreed_settings=(
        *("NCCL_PROTO", "NCCL_ALGO", "NCCL_LL_THRESHOLD", "NCCL_NET_OVERHEAD", "NCCL_CROSS_NIC"),
        *("NCCL_NVLS_ENABLE", "NCCL_BUFFSIZE", "NCCL_NET", "NCCL_IB_DISABLE", "NCCL_P2P_DISABLE"),
        *("NCCL_SHM_DISABLE", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_COLLNET_ENABLE"),
    ),
    local_settings=("NCCL_SOCKET_IFNAME", "NCCL_IB_HCA", "NCCL_DEBUG", "CUDA_VISIBLE_DEVICES"),
)
