"""Group the images of one object by their embeddings, without labels."""
