"""Networks that start from pretrained weights, which keras-hub converts."""
