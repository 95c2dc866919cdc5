"""FedCT and its peers, side by side."""
