"""What users set: every setting, units, SLOs, and reading their YAML."""
