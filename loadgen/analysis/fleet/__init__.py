"""What telemetry and the calls show of the fleet: its engines, replicas and configuration."""
