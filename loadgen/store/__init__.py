"""The run folder: its records, its writer and its reader."""
