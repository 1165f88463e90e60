"""`loadgen sweep`: the highest load that meets the SLOs."""
