"""The PyTorch front end. `program` and `rules` never import PyTorch; the rest do."""
