"""Pose transfer: PG² (Ma et al., 2017) with CoT blocks (Yao, 2023)."""
