"""Whether loadgen itself kept up, and sent what it planned."""
