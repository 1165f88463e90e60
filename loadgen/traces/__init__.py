"""Readers that turn recorded traffic into sessions."""
