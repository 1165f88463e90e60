"""Sampling of Prometheus endpoints, dcgm-exporter and NVML."""
