"""What limits a fleet, and the setting to try."""
